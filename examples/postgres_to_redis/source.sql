-- Run this in PostgreSQL, in a database named shop. The server needs wal_level = logical.
CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers, amount numeric(10, 2));

INSERT INTO customers VALUES (1, 'north'), (2, 'south');
INSERT INTO orders VALUES (1, 1, 12.50), (2, 1, 30.00), (3, 2, 8.00);
