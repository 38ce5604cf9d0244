-- A pipeline in use, with a mistake: it counts refunded orders as revenue.

CREATE TABLE orders (customer VARCHAR, amount INT, is_refunded BOOLEAN);

INSERT INTO orders VALUES ('c1', 100, FALSE), ('c1', 40, TRUE), ('c2', 70, FALSE);

CREATE DYNAMIC TABLE revenue TARGET_LAG = '1 second' AS
    SELECT customer, SUM(amount) AS revenue FROM orders GROUP BY customer;

CREATE DYNAMIC TABLE dashboard TARGET_LAG = '1 second' AS
    SELECT SUM(revenue) AS total FROM revenue;
