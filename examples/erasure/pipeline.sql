-- An erasure request: CALL forget(7) removes a person from a table, from what is derived from it, and
-- from their files. It returns the objects that may still hold a copy, and none when it is done.

CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR, country VARCHAR);

CREATE DYNAMIC TABLE mailing_list TARGET_LAG = '1 minute' AS
  SELECT id, email FROM people WHERE country = 'NO';

CREATE PROCEDURE forget(person INT) RETURNS TABLE () AS
BEGIN
  DELETE FROM people WHERE id = :person;
  LET holders RESULTSET := (ALTER TABLE people PURGE);
  RETURN TABLE(holders);
END;
