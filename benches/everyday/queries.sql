-- filter
SELECT * FROM calls WHERE outcome = 'dropped' AND seconds > 60;
-- text
SELECT id, UPPER(SUBSTR(route, 5, 8)) || '/' || outcome AS tag FROM calls WHERE route LIKE '%tls';
-- by_day
SELECT started::DATE AS day, outcome, AVG(seconds) AS mean, STDDEV(seconds) AS spread FROM calls GROUP BY 1, 2;
-- by_text_key
SELECT line, COUNT(*) AS n, MIN(started) AS earliest, SUM(charge) AS total FROM calls GROUP BY 1;
-- distinct
SELECT DISTINCT mast, outcome FROM calls;
-- star
SELECT region, plan, SUM(charge) AS total FROM calls JOIN masts USING (mast) JOIN lines USING (line)
WHERE is_business AND generation = 5 GROUP BY 1, 2;
-- outer_joins
SELECT id, plan, region FROM calls LEFT JOIN lines USING (line) LEFT JOIN masts USING (mast);
-- semi_join
SELECT id, charge FROM calls WHERE line IN (SELECT line FROM lines WHERE since > DATE '2025-10-01');
-- except
SELECT line FROM lines EXCEPT SELECT line FROM calls WHERE outcome = 'dropped';
-- top_three
SELECT mast, id, seconds FROM calls QUALIFY ROW_NUMBER() OVER (PARTITION BY mast ORDER BY seconds DESC, id) <= 3;
-- lag
SELECT id, mast - LAG(mast) OVER (PARTITION BY line ORDER BY started, id) AS hop FROM calls;
-- percentile
SELECT mast, PERCENTILE_CONT(0.95) WITHIN GROUP (ORDER BY seconds) AS slow FROM calls GROUP BY 1;
-- rollup
SELECT region, generation, COUNT(*) AS n FROM calls JOIN masts USING (mast) GROUP BY ROLLUP (region, generation);
-- above_average
SELECT id FROM calls c WHERE seconds > 1.9 * (SELECT AVG(seconds) FROM calls WHERE mast = c.mast);
