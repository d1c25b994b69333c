-- name: outbox
SELECT sink, count(committed_at), greatest(extract(epoch FROM now() - min(committed_at)), 0)::float8
FROM unnest(ARRAY['kafka', 'redis']) AS sinks (sink) LEFT JOIN outbox USING (sink) GROUP BY sink;

-- name: parked
SELECT count(*) FROM parked;

-- name: table_bytes
SELECT relname::text, coalesce(pg_total_relation_size(oid), 0) FROM pg_class
WHERE relkind = 'r' AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'lanes'::regclass);
