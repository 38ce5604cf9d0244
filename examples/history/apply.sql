-- Run this as often as you like. All three statements see the same changes, and the stream moves
-- only if all of them commit.

BEGIN;

UPDATE customer_history AS h
SET valid_to = c.__commit_timestamp
FROM customer_changes AS c
WHERE h.id = c.id AND h.valid_to IS NULL AND c.METADATA$ACTION = 'DELETE';

INSERT INTO customer_history
SELECT id, city, __commit_timestamp, NULL FROM customer_changes WHERE METADATA$ACTION = 'INSERT';

INSERT INTO audit (id, change) SELECT id, __change_type FROM customer_changes;

COMMIT;
