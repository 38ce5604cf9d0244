-- Suspends a table, and says so, when its lag is over twice its target at three checks in a row.

CREATE TABLE events (amount INT, parts INT);

CREATE DYNAMIC TABLE shares TARGET_LAG = '1 second' AS SELECT amount / parts AS share FROM events;

CREATE NOTIFICATION INTEGRATION on_call
  TYPE = WEBHOOK
  WEBHOOK_URL = 'http://127.0.0.1:9000/on-call'
  WEBHOOK_BODY_TEMPLATE = '{"text": "SNOWFLAKE_WEBHOOK_MESSAGE"}';

CREATE TABLE breaker AS SELECT 0 AS strikes;

CREATE TASK check_lag SCHEDULE = '1 second' AS
  UPDATE breaker SET strikes = IFF(
    EXISTS (
      SELECT * FROM TABLE(DYNAMIC_TABLE_LAG(NAME => 'shares'))
      WHERE lag_sec > 2 * target_lag_sec AND reason IS DISTINCT FROM 'SUSPENDED'
    ),
    strikes + 1,
    0
  );

CREATE TASK trip AFTER check_lag WHEN (SELECT strikes FROM breaker) >= 3 AS
BEGIN
  ALTER DYNAMIC TABLE shares SUSPEND;
  CALL SYSTEM$SEND_SNOWFLAKE_NOTIFICATION(
    'shares is suspended, since it kept missing its lag. Mend the cause, then CALL reset_breaker().',
    'on_call'
  );
END;

-- The way back. If the table still fails to refresh, it stays suspended.
CREATE PROCEDURE reset_breaker() RETURNS VARCHAR AS
BEGIN
  ALTER DYNAMIC TABLE shares RESUME;
  ALTER DYNAMIC TABLE shares REFRESH;
  UPDATE breaker SET strikes = 0;
  RETURN 'shares is running';
EXCEPTION WHEN OTHER THEN
  ALTER DYNAMIC TABLE shares SUSPEND;
  RAISE;
END;

SELECT SYSTEM$TASK_DEPENDENTS_ENABLE('check_lag');
