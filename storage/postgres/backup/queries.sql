-- name: tables
SELECT c.relname::text FROM pg_class c
WHERE c.relnamespace = current_schema()::regnamespace AND c.relkind IN ('r', 'p')
  AND NOT c.relispartition AND c.relname <> 'migrations' ORDER BY c.oid;

-- name: columns
SELECT attname::text FROM pg_attribute
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
ORDER BY attnum;

-- name: sequences
SELECT attname::text, sequence
FROM pg_attribute, pg_get_serial_sequence($1, attname) AS sequence
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND sequence IS NOT NULL;

-- name: lanes
SELECT lane, batch, offsets::text, through FROM lanes ORDER BY lane;

-- name: last_settings
-- The marks that an operator's commands leave among the batches hold no settings.
SELECT last.policy::text FROM lanes l, LATERAL (
    SELECT p.policy, m.through FROM merges m JOIN policies p ON p.digest = m.policy
    WHERE m.lane = l.lane AND NOT p.policy ? 'marker' ORDER BY m.batch DESC LIMIT 1) AS last
ORDER BY last.through DESC LIMIT 1;
