-- The queries on the webhook's kept deliveries that are the same for Postgres and SQLite. The
-- others are in each one's service.sql.

-- name: webhook_holds
SELECT (SELECT max(paused_until) FROM webhook_sender),
       EXISTS (SELECT 1 FROM kept_deliveries WHERE line = $1);

-- name: pause_webhook
INSERT INTO webhook_sender (only_row, paused_until) VALUES (true, $1)
ON CONFLICT (only_row) DO UPDATE SET paused_until = $1 WHERE webhook_sender.paused_until < $1;

-- name: lease_sender
INSERT INTO webhook_sender (only_row, holder, free_at) VALUES (true, $1, $3)
ON CONFLICT (only_row) DO UPDATE SET holder = $1, free_at = $3
WHERE webhook_sender.holder = $1 OR webhook_sender.free_at <= $2
RETURNING 1;

-- name: release_sender
UPDATE webhook_sender SET free_at = 0 WHERE holder = $1;

-- name: due_lines
SELECT line, version FROM delivery_lines
WHERE is_refused = $1 AND due_at <= $2
  AND NOT EXISTS (SELECT 1 FROM webhook_sender WHERE paused_until > $2)
ORDER BY due_at LIMIT $3;

-- name: put_line_off
-- One that was woken since it was read stays due, behind the others.
UPDATE delivery_lines
SET due_at = CASE WHEN version = $2 THEN CAST($3 AS bigint) ELSE $4 END, is_refused = $5
WHERE line = $1;

-- name: end_line
DELETE FROM delivery_lines WHERE line = $1 AND version = $2;

-- name: end_empty_lines
-- By its version, so that a line stays if a delivery is joining it just now.
DELETE FROM delivery_lines WHERE (line, version) IN (
    SELECT line, version FROM delivery_lines AS l
    WHERE NOT EXISTS (SELECT 1 FROM kept_deliveries AS k WHERE k.line = l.line));

-- name: first_in_line
SELECT tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside
FROM kept_deliveries WHERE line = $1 AND is_aside = $2 ORDER BY place LIMIT 1;

-- name: longest_aside
SELECT tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside
FROM kept_deliveries WHERE place = (
    SELECT place FROM kept_deliveries WHERE line = $1 AND is_aside AND due_at <= $2
    ORDER BY tried_at, place LIMIT 1);

-- name: first_urged
SELECT tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside
FROM kept_deliveries WHERE place = (
    SELECT min(place + 0) FROM kept_deliveries WHERE line = $1 AND due_at = 0);

-- name: kept_deliveries
SELECT tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside
FROM kept_deliveries WHERE tenant = $1 ORDER BY place LIMIT $2 OFFSET $3;

-- name: count_kept
SELECT count(*) FROM kept_deliveries WHERE tenant = $1;

-- name: all_kept
SELECT count(*), min(kept_at) FROM kept_deliveries;

-- name: note_refusal
UPDATE kept_deliveries
SET attempts = $3, status = $4, tried_at = $5, due_at = $6, not_before = $7, is_aside = $8
WHERE tenant = $1 AND id = $2;

-- name: hurry_deliveries
-- Those of one tenant, or of all.
UPDATE kept_deliveries SET due_at = CASE WHEN not_before > $2 THEN not_before ELSE $2 END
WHERE due_at > $2 AND tenant = coalesce($1, tenant);

-- name: waive_waits
UPDATE kept_deliveries SET not_before = 0 WHERE tenant = $1 AND not_before > 0;

-- name: urge_delivery
UPDATE kept_deliveries SET due_at = 0, not_before = 0 WHERE tenant = $1 AND id = $2 RETURNING line;

-- name: wake_lines
UPDATE delivery_lines
SET due_at = CASE WHEN due_at < $2 THEN due_at ELSE $2 END, version = version + 1
WHERE line IN (SELECT line FROM kept_deliveries WHERE tenant = coalesce($1, tenant));

-- name: wake_line
UPDATE delivery_lines SET due_at = 0, is_refused = false, version = version + 1 WHERE line = $1;

-- name: drop_delivery
DELETE FROM kept_deliveries WHERE tenant = $1 AND id = $2 RETURNING line;

-- name: drop_deliveries
DELETE FROM kept_deliveries WHERE place IN (
    SELECT place FROM kept_deliveries WHERE tenant = $1 ORDER BY place LIMIT $2)
RETURNING 1;

-- name: expire_deliveries
DELETE FROM kept_deliveries WHERE place IN (
    SELECT place FROM kept_deliveries WHERE kept_at < $1 AND NOT is_request LIMIT $2)
RETURNING 1;
