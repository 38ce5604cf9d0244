-- Keeps each customer's totals in Redis as orders change in PostgreSQL. Run source.sql there first, and
-- afterwards try: redis-cli HGETALL customer:1

CREATE PIPE shop FROM POSTGRES(URL => 'postgres://postgres@127.0.0.1:5432/shop') TABLES (customers, orders);

CREATE DYNAMIC TABLE customer_totals TARGET_LAG = '0 seconds' AS
SELECT c.id, c.name, COUNT(*) AS orders, SUM(o.amount) AS spent
FROM customers AS c JOIN orders AS o ON o.customer_id = c.id
GROUP BY c.id, c.name;

CREATE SINK to_redis FROM customer_totals
INTO REDIS(URL => 'redis://127.0.0.1:6379', PREFIX => 'customer:') KEY (id);
