-- Each region sums its own sales, as often as it needs to. The national summary has no lag of its
-- own: nothing reads it, so it follows the slowest region, and it shows who has yet to report.

CREATE TABLE regions AS SELECT * FROM VALUES ('east'), ('north'), ('west') AS v (region);

CREATE TABLE sales (region VARCHAR, store INT, sold_on DATE, amount NUMBER(12, 2));

CREATE DYNAMIC TABLE east_daily TARGET_LAG = '1 second' AS
    SELECT region, sold_on, SUM(amount) AS revenue FROM sales WHERE region = 'east' GROUP BY ALL;

CREATE DYNAMIC TABLE north_daily TARGET_LAG = '2 seconds' AS
    SELECT region, sold_on, SUM(amount) AS revenue FROM sales WHERE region = 'north' GROUP BY ALL;

CREATE DYNAMIC TABLE west_daily TARGET_LAG = '5 seconds' AS
    SELECT region, sold_on, SUM(amount) AS revenue FROM sales WHERE region = 'west' GROUP BY ALL;

CREATE DYNAMIC TABLE national TARGET_LAG = DOWNSTREAM AS
    WITH reports AS (
        SELECT * FROM east_daily
        UNION ALL SELECT * FROM north_daily
        UNION ALL SELECT * FROM west_daily
    )
    SELECT
        sold_on,
        SUM(revenue)                                       AS revenue,
        LISTAGG(region, ',') WITHIN GROUP (ORDER BY region) AS reported,
        COUNT(*) = (SELECT COUNT(*) FROM regions)          AS is_complete
    FROM reports
    GROUP BY sold_on;
