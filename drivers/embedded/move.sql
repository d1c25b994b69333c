-- Each `read_` is SQLite's, and gives the values of the `write_` after it, which is Postgres's.

-- name: read_state
SELECT * FROM state;

-- name: write_state
INSERT INTO state VALUES ($1, $2, $3, $4, $5, $6, $7, $8::text::json);

-- name: read_seen
SELECT fingerprint, at FROM seen;

-- name: write_seen
-- No record in Kafka has this offset, so none is taken for the event.
INSERT INTO seen SELECT $1, $2, -1, 'user/0', topic_prefix || 'events' FROM installation
ON CONFLICT DO NOTHING;

-- name: read_api_keys
SELECT * FROM api_keys;

-- name: write_api_keys
INSERT INTO api_keys VALUES (
    $1, $2, $3, $4, $5, ARRAY(SELECT json_array_elements_text($6::text::json)), $7,
    to_timestamp($8::bigint / 1000.0), to_timestamp($9::bigint / 1000.0),
    to_timestamp($10::bigint / 1000.0), $11::integer <> 0)
ON CONFLICT DO NOTHING;

-- name: read_tenant_limits
SELECT * FROM tenant_limits;

-- name: write_tenant_limits
INSERT INTO tenant_limits VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING;

-- name: read_audit
SELECT time, tenant, actor, scope, via, action, user_id, target, event_id, outcome, decided_by
FROM audit ORDER BY id;

-- name: write_audit
INSERT INTO audit VALUES (
    DEFAULT, to_timestamp($1::bigint / 1000.0), $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);

-- name: read_nightly_schedule
SELECT night FROM nightly_schedule;

-- name: write_nightly_schedule
INSERT INTO nightly_schedule (night) VALUES ($1)
ON CONFLICT (only_row) DO UPDATE SET night = excluded.night;

-- name: read_nightly_queue
SELECT tenant, user_id, night, attempts FROM nightly_queue;

-- name: write_nightly_queue
INSERT INTO nightly_queue VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING;

-- name: read_kept_deliveries
SELECT tenant, id, line, people, made_at, kept_at, body, is_request, attempts, status, tried_at,
       due_at, not_before, is_aside
FROM kept_deliveries ORDER BY place;

-- name: write_kept_deliveries
INSERT INTO kept_deliveries VALUES (
    DEFAULT, $1, $2, $3, ARRAY(SELECT json_array_elements_text($4::text::json)), $5, $6, $7,
    $8::int > 0, $9, $10, $11, $12, $13, $14::int > 0)
ON CONFLICT DO NOTHING;

-- name: read_delivery_lines
SELECT line, due_at, is_refused FROM delivery_lines;

-- name: write_delivery_lines
INSERT INTO delivery_lines VALUES ($1, $2, $3::int > 0) ON CONFLICT DO NOTHING;

-- name: has_mark
SELECT EXISTS (SELECT FROM policies WHERE policy ->> 'gap' = $1);

-- name: workers_keys
SELECT policy ->> 'hash_key_id' FROM policies WHERE policy ? 'hash_key_id';

-- name: adopt
-- The batches so far left no state, and ran under a key that is gone.
WITH forgotten AS (DELETE FROM merges) UPDATE installation SET hash_key = $1;

-- name: owe
INSERT INTO outbox (lane, sink, batch, payload)
SELECT lane, 'kafka', batch, $1 FROM lanes WHERE lane = 'user/0';
