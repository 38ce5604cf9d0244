-- Every version of every customer (a slowly changing dimension of type 2), and an audit log.

CREATE TABLE customers (id INT PRIMARY KEY, city VARCHAR);

CREATE STREAM customer_changes ON TABLE customers SHOW_INITIAL_ROWS = TRUE;

CREATE TABLE customer_history (id INT, city VARCHAR, valid_from TIMESTAMP_LTZ, valid_to TIMESTAMP_LTZ);

CREATE TABLE audit (entry INT AUTOINCREMENT, id INT, change VARCHAR);
