-- A column of each type. The clock stands at the start of 2030.
CREATE TABLE typed (
  k INT, truth BOOLEAN, small NUMBER(10, 2), wide NUMBER(38, 5), real DOUBLE, word VARCHAR,
  folded VARCHAR COLLATE 'en-ci-ai', bytes BINARY, few_bytes BINARY(4), day DATE, clock TIME, fine_clock TIME(9),
  ntz TIMESTAMP_NTZ, fine_ntz TIMESTAMP_NTZ(9), ltz TIMESTAMP_LTZ, fine_ltz TIMESTAMP_LTZ(9), tz TIMESTAMP_TZ,
  fine_tz TIMESTAMP_TZ(9), anything VARIANT, members OBJECT, items ARRAY);
INSERT INTO typed
SELECT n, n > 1, n * -1.25, n * 12345678901234567890.5, n / 3e0, REPEAT('é', n * 20), 'Å' || n,
  TO_BINARY('00ff0' || n), TO_BINARY('0' || n), DATE '1969-12-30' + n, '23:59:0' || n, '00:00:00.12345678' || n,
  '1969-12-31 23:59:59.' || n, '2030-01-01 00:00:00.00000000' || n, '2029-12-3' || (n % 2) || ' 12:00',
  '2030-01-01 00:00:00.00000000' || n, '2030-01-01 00:00 +0' || n || ':30', '2030-01-01 00:00:00.00000000' || n || ' -08:00',
  PARSE_JSON(DECODE(n, 1, '1.50', 2, 'null', 3, '"text"', '[1e300, true]')), OBJECT_CONSTRUCT('z', n, 'a', FALSE),
  ARRAY_CONSTRUCT(n, NULL, DATE '2020-02-29')
FROM (VALUES (1), (2), (3), (4), (4), (NULL), (9)) AS numbers (n);
DELETE FROM typed WHERE k = 9;

-- Rows are deleted from `facts`, and never from `events`.
CREATE TABLE facts (k INT, x INT, f DOUBLE, d NUMBER(12, 3), s VARCHAR, at TIMESTAMP_LTZ);
INSERT INTO facts
SELECT n % 3, n, (n - 5) / 4e0, n * 1.125, 's' || n % 5, DATEADD(HOUR, n * 7, '2029-12-30'::TIMESTAMP_LTZ)
FROM (SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => 14)));
CREATE TABLE events AS SELECT * FROM facts;
DELETE FROM facts WHERE x = 13;

-- It is large enough to be streamed past a small side.
CREATE TABLE many AS SELECT SEQ8() % 7 AS x FROM TABLE(GENERATOR(ROWCOUNT => 100000));
