USE shop.sales;
SELECT * FROM every_type ORDER BY whole;
SELECT *, COUNT(*) AS copies FROM in_a_file GROUP BY ALL ORDER BY whole;
SELECT COUNT(*) AS count, SUM(n) AS n, SUM(sort) AS sort, SUM(added) AS added FROM readings;
SELECT COUNT(*) AS count, SUM(n) AS n, SUM(kind) AS kind FROM earlier;
SELECT n FROM readings WHERE sort = 9;
SELECT * FROM sorts ORDER BY 1;
SELECT * FROM totals ORDER BY 1;

INSERT INTO orders (item) VALUES ('tea');
UPDATE orders SET amount = 5 WHERE id = 2;
EXECUTE TASK keep_history AWAIT;
ALTER DYNAMIC TABLE totals, settled, changes_seen REFRESH ->> SELECT COUNT(*) AS refreshed FROM $1;
SELECT * FROM orders ORDER BY 1;
SELECT * FROM totals ORDER BY 1;
SELECT * FROM settled ORDER BY 1;
SELECT * FROM changes_seen;
SELECT * FROM history ORDER BY 1, 2;

SELECT * FROM loaded ORDER BY 1;
SELECT $1 AS field FROM @inbox ORDER BY 1;
SHOW REJECTED RECORDS ->> SELECT COUNT(*) AS rejected FROM $1;
SHOW GRANTS TO ROLE analyst ->> SELECT privilege, name FROM $1;
SHOW USERS ->> SELECT name FROM $1 ORDER BY 1;
SHOW PIPES ->> SELECT name FROM $1;
SHOW ALERTS ->> SELECT name FROM $1;
SHOW INTEGRATIONS ->> SELECT name FROM $1;
