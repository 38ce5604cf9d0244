-- Builds the correction beside the live table, and lists the rows on which they differ.

CREATE OR REPLACE DYNAMIC TABLE revenue_v2 TARGET_LAG = '1 second' AS
    SELECT customer, SUM(IFF(is_refunded, 0, amount)) AS revenue FROM orders GROUP BY customer;

-- One REFRESH brings both to one timestamp. They move on, but can still be read as they were then.
ALTER DYNAMIC TABLE revenue, revenue_v2 REFRESH;
SET both_at = (SELECT MAX(data_timestamp) FROM TABLE(RESULT_SCAN(LAST_QUERY_ID())));

WITH old AS (SELECT * FROM revenue AT (TIMESTAMP => $both_at)),
     new AS (SELECT * FROM revenue_v2 AT (TIMESTAMP => $both_at))
SELECT 'only in v1' AS side, * FROM (SELECT * FROM old EXCEPT ALL SELECT * FROM new)
UNION ALL
SELECT 'only in v2', * FROM (SELECT * FROM new EXCEPT ALL SELECT * FROM old);
