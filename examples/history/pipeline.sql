-- Every version of every customer: a slowly changing dimension of type 2.

CREATE TABLE customers (id INT PRIMARY KEY, city VARCHAR);

CREATE STREAM customer_changes ON TABLE customers SHOW_INITIAL_ROWS = TRUE;

CREATE TABLE customer_history (
  id INT,
  city VARCHAR,
  valid_from TIMESTAMP_LTZ,
  valid_to TIMESTAMP_LTZ
);

-- An update is a deletion, which closes the current version, and an insertion, which opens the next.
CREATE TASK keep_history WHEN SYSTEM$STREAM_HAS_DATA('customer_changes') AS
  MERGE INTO customer_history AS h
  USING customer_changes AS c
    ON h.id = c.id AND h.valid_to IS NULL AND c.METADATA$ACTION = 'DELETE'
  WHEN MATCHED THEN UPDATE SET valid_to = c.__commit_timestamp
  WHEN NOT MATCHED AND c.METADATA$ACTION = 'INSERT'
    THEN INSERT VALUES (c.id, c.city, c.__commit_timestamp, NULL);

ALTER TASK keep_history RESUME;
