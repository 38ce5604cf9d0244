-- One stream feeds a ledger and the balances. Both statements see the same payments, and the stream
-- moves only if both commit, so the two tables always agree.

CREATE TABLE payments (account VARCHAR, amount NUMBER(12, 2));

CREATE STREAM new_payments ON TABLE payments APPEND_ONLY = TRUE;

CREATE TABLE ledger (entry INT AUTOINCREMENT, account VARCHAR, amount NUMBER(12, 2));

CREATE TABLE balances (account VARCHAR PRIMARY KEY, balance NUMBER(12, 2));

CREATE TASK post_payments WHEN SYSTEM$STREAM_HAS_DATA('new_payments') AS
BEGIN
  BEGIN TRANSACTION;

  INSERT INTO ledger (account, amount) SELECT account, amount FROM new_payments;

  MERGE INTO balances AS b
  USING (SELECT account, SUM(amount) AS amount FROM new_payments GROUP BY account) AS p
    ON b.account = p.account
  WHEN MATCHED THEN UPDATE SET balance = b.balance + p.amount
  WHEN NOT MATCHED THEN INSERT VALUES (p.account, p.amount);

  COMMIT;
END;

ALTER TASK post_payments RESUME;
