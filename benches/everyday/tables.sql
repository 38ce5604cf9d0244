-- Calls on a telephone network. Lines have text keys, and a tenth of the calls are from one of them.
CREATE TABLE lines AS
SELECT 'L' || LEFT(MD5(n::VARCHAR), 11) AS line, 'plan ' || n % 12 AS plan, n % 7 = 0 AS is_business,
       DATEADD(day, -(n % 3000), '2026-01-01'::DATE) AS since
FROM (SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => CALLS / 20)));

CREATE TABLE masts AS
SELECT n AS mast, 'region ' || n % 30 AS region, n % 4 + 2 AS generation
FROM (SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => 5000)));

CREATE TABLE calls AS
SELECT n AS id,
       'L' || LEFT(MD5(IFF(n % 10 = 0, 0, a % (CALLS / 25)::INT)::INT::VARCHAR), 11) AS line,
       (b % 5000)::INT AS mast,
       DATEADD(second, n * 3, '2026-01-01'::TIMESTAMP) AS started,
       (b % 90000 / 100)::DOUBLE AS seconds,
       NULLIF(a % 900, 0)::NUMBER(9, 3) AS charge,
       DECODE(b % 9, 0, 'dropped', 1, 'busy', 'ended') AS outcome,
       'sip:' || MD5(a::VARCHAR) || '@edge' || b % 40 || '.example;transport=' || IFF(a % 3 = 0, 'tls', 'udp') AS route,
       REPEAT(MD5(n::VARCHAR), 3) AS trace
FROM (SELECT SEQ8() AS n, ABS(HASH(n, 1) % 1000000007) AS a, ABS(HASH(n, 2) % 1000000007) AS b
      FROM TABLE(GENERATOR(ROWCOUNT => CALLS)))
