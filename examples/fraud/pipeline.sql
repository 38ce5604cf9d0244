-- Today's transactions that break a rule. A rule covers a band of amounts, so a transaction is
-- matched by a seek, and a changed rule revisits only the transactions in its band. At midnight
-- the alerts, and their state, go with no change to any table.

CREATE TABLE transactions (id INT, account VARCHAR, amount NUMBER(12, 2), at TIMESTAMP);

CREATE TABLE rules (name VARCHAR, low NUMBER(12, 2), high NUMBER(12, 2), severity INT);

INSERT INTO rules VALUES
    ('card testing',            0.01,        1.00, 1),
    ('just under the limit', 9000.00,     9999.99, 2),
    ('large',                9500.00, 99999999.99, 3);

CREATE DYNAMIC TABLE alerts TARGET_LAG = '1 second' AS
    SELECT t.id, t.account, t.amount, r.name AS rule, r.severity
    FROM transactions AS t
    JOIN rules AS r ON t.amount BETWEEN r.low AND r.high
    WHERE t.at >= CURRENT_DATE();

CREATE DYNAMIC TABLE accounts_to_review TARGET_LAG = '1 second' AS
    SELECT account, COUNT(DISTINCT id) AS transactions, SUM(severity) AS score
    FROM alerts
    GROUP BY account
    HAVING SUM(severity) >= 3;
