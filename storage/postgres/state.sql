-- What workers and servers ask of the state and of the journal.

-- name: load_rows
-- The rows at these addresses. The subquery keeps the plan to one index probe an address.
SELECT a.place, s.body
FROM unnest(array_of($1), array_of($2), array_of($3), array_of($4), array_of($5))
    WITH ORDINALITY AS a (kind, tenant, owner, grp, key, place),
    LATERAL (SELECT body FROM state
             WHERE (tenant, kind, owner, grp, key) = (a.tenant, a.kind, a.owner, a.grp, a.key) OFFSET 0) AS s;

-- name: scan_buckets
-- Every row of these groups.
SELECT b.place, s.key, s.body
FROM unnest(array_of($1), array_of($2), array_of($3), array_of($4))
    WITH ORDINALITY AS b (kind, tenant, owner, grp, place),
    LATERAL (SELECT key, body FROM state
             WHERE (tenant, kind, owner, grp) = (b.tenant, b.kind, b.owner, b.grp) OFFSET 0) AS s;

-- name: due_rows
-- A lane's earliest due rows, of one tenant or of all. Those of a later release are left to it.
SELECT due, kind, tenant, owner, grp, key FROM state
WHERE lane = $1 AND due <= $2 AND ($3::text IS NULL OR tenant = $3) AND kind = ANY ($5)
ORDER BY due, kind, tenant, owner, grp, key LIMIT $4;

-- name: punctual_rows
-- These lanes' rows of these kinds that have a due time. It hops from tenant to tenant by the key.
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
)
SELECT s.* FROM tenants, unnest($2::text[]) AS kinds (name),
    LATERAL (SELECT lane, due, kind, tenant, owner, grp, key FROM state
             WHERE tenant = tenants.name AND kind = kinds.name OFFSET 0) AS s
WHERE s.lane = ANY ($1) AND s.due IS NOT NULL;

-- name: count_by_owner
SELECT owner, count(*) FROM state WHERE tenant = $1 AND kind = $2 GROUP BY owner ORDER BY owner;

-- name: claim_lanes
-- Take these lanes. Whoever had them can commit no more. The clock keeps an epoch from being given
-- again after a failover has lost its claim.
INSERT INTO lanes (lane, epoch)
SELECT lane, extract(epoch FROM clock_timestamp()) * 1000 FROM unnest($1::text[]) AS lane ORDER BY 1
ON CONFLICT (lane) DO UPDATE SET epoch = greatest(lanes.epoch + 1, excluded.epoch)
RETURNING lane, epoch, batch, offsets::text, through;

-- name: latest_merges
SELECT batch, through, ranges::text FROM merges
WHERE lane = $1 AND batch > $2 AND batch <= $3 ORDER BY batch DESC LIMIT 1000;

-- name: lacks_writes
-- Whether a lane is short of its epoch or batch, or a row that was marked as sent is there again.
SELECT EXISTS (
    SELECT FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS known (lane, epoch, batch)
    WHERE NOT EXISTS (
        SELECT FROM lanes l WHERE l.lane = known.lane AND l.epoch >= known.epoch AND l.batch >= known.batch)
) OR EXISTS (
    SELECT FROM outbox
    WHERE (lane, sink, batch) IN (SELECT * FROM unnest($4::text[], $5::text[], $6::bigint[]))
);

-- name: record_policy
INSERT INTO policies VALUES ($1, $2::text::jsonb) ON CONFLICT DO NOTHING;

-- name: already_seen
SELECT already_seen(fingerprints_in($1));

-- name: find_seen
-- The inputs whose fingerprints lie in a range.
SELECT topic, lane, "offset", at FROM seen WHERE fingerprint BETWEEN $1 AND $2 ORDER BY at LIMIT 100;

-- name: commit_batch
-- The bodies come as one text, with a character between them that no JSON holds.
SELECT commit_batch(
    $1::text::jsonb, $2,
    array_of($3), array_of($4), array_of($5), array_of($6), array_of($7), array_of($8),
    array_of($9)::bigint[], string_to_array($10, chr(1), 'null'),
    fingerprints_in($11), array_of($12)::bigint[], array_of($13)::bigint[], array_of($14), array_of($15),
    $16, $17, $18, $19);

-- name: unsent
SELECT lane, sink, batch, payload FROM outbox WHERE lane = ANY ($1) ORDER BY lane, batch;

-- name: mark_sent
-- It does not wait for the disk: if it is lost, the rows are sent again with the same ids.
WITH sent AS (
    DELETE FROM outbox
    WHERE (lane, sink, batch) IN (SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[]))
)
SELECT set_config('synchronous_commit', 'off', true);

-- name: park
INSERT INTO parked (topic, error, item) VALUES ($1, $2, $3);

-- name: forget_seen
DELETE FROM seen WHERE fingerprint = ANY (ARRAY(
    SELECT fingerprint FROM seen WHERE lane = $1 AND at < $2 LIMIT $3));

-- name: forget_merges
DELETE FROM merges WHERE lane = $1 AND through < $2 AND batch = ANY (ARRAY(
    SELECT batch FROM merges WHERE lane = $1 ORDER BY batch LIMIT $3));

-- name: forget_parked
DELETE FROM parked WHERE parked_at < to_timestamp($1::bigint / 1000.0);

-- name: installation
SELECT id::text, topic_prefix, partitions, hash_key FROM installation;

-- name: install
INSERT INTO installation (topic_prefix, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: walk_tenant
-- A lane's rows of one kind from an address on, each with whether its body holds a text.
SELECT owner, grp, key, strpos(body::text, $7) > 0 FROM state
WHERE lane = $1 AND kind = $2 AND tenant = $3 AND (owner, grp, key) >= ($4, $5, $6)
ORDER BY owner, grp, key LIMIT $8;

-- name: walk_owner
SELECT owner, grp, key, strpos(body::text, $7) > 0 FROM state
WHERE lane = $1 AND kind = $2 AND tenant = $3 AND owner = $4 AND (grp, key) >= ($5, $6)
ORDER BY grp, key LIMIT $8;

-- name: seen_among
-- The inner SELECT hides the array's length, or Postgres would plan this anew for each call.
SELECT f FROM unnest((SELECT $1::bytea[])) AS f,
    LATERAL (SELECT FROM seen WHERE fingerprint = f OFFSET 0) AS s;

-- name: outbox
SELECT sink, count(committed_at), greatest(extract(epoch FROM now() - min(committed_at)), 0)::float8
FROM unnest(ARRAY['kafka', 'redis']) AS sinks (sink) LEFT JOIN outbox USING (sink) GROUP BY sink;

-- name: parked
SELECT count(*) FROM parked;

-- name: table_bytes
SELECT relname::text, coalesce(pg_total_relation_size(oid), 0) FROM pg_class
WHERE relkind = 'r' AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'lanes'::regclass);
