-- Bare names are those of the state being rebuilt, and {live} is the workers' schema.

-- name: create_tables
-- {into} is a copy's schema, or pg_temp.
CREATE TABLE {into}.state (LIKE {live}.state INCLUDING ALL) WITH (fillfactor = 80);
CREATE TABLE {into}.seen (LIKE {live}.seen, PRIMARY KEY (fingerprint));
CREATE TABLE {into}.lanes (LIKE {live}.lanes INCLUDING ALL);

-- name: live_lanes
SELECT lane, epoch, batch, offsets::text, through FROM {live}.lanes;

-- name: lanes
SELECT lane, epoch, batch, offsets::text, through FROM lanes;

-- name: move_lane
INSERT INTO lanes (lane, batch, offsets, through) VALUES ($1, $2, $3::text::jsonb, $4)
ON CONFLICT (lane) DO UPDATE
SET batch = excluded.batch, offsets = excluded.offsets, through = excluded.through;

-- name: merges
SELECT batch, through, policy, ranges::text FROM {live}.merges
WHERE lane = $1 AND batch > $2 AND batch <= $3 ORDER BY batch LIMIT 2000;

-- name: merges_kept
SELECT count(*) FROM {live}.merges WHERE lane = $1 AND batch > $2 AND batch <= $3;

-- name: merged_ranges
-- By topic: the lowest offset, the end, and about how many records.
SELECT topic, min((range ->> 0)::bigint), max((range ->> 1)::bigint),
       sum((range ->> 1)::bigint - (range ->> 0)::bigint)::bigint
FROM {live}.merges, jsonb_each(ranges) AS r (topic, range)
WHERE lane = $1 AND batch > $2 AND batch <= $3 GROUP BY topic;

-- name: merged_settings
SELECT digest, policy::text FROM {live}.policies WHERE digest IN (
    SELECT policy FROM {live}.merges WHERE lane = $1 AND batch > $2 AND batch <= $3)
ORDER BY digest;

-- name: merged_through
SELECT through FROM {live}.merges WHERE lane = $1 AND batch = $2;

-- name: last_batch_before
-- Of a time, or of the present number of partitions.
SELECT coalesce(max(batch), 0) FROM {live}.merges
WHERE lane = $1 AND (through < $2 OR policy IN (
    SELECT digest FROM {live}.policies WHERE policy ->> 'marker' = 'repartition'));

-- name: locations
-- Where the workers applied each of these inputs, and whether the rebuilt state has it.
SELECT f, s.lane, s.topic, s."offset"
FROM unnest($1::bytea[]) AS f
LEFT JOIN LATERAL (SELECT * FROM {live}.seen WHERE fingerprint = f OFFSET 0) AS s ON true
WHERE s.lane IS NOT NULL OR EXISTS (SELECT FROM seen WHERE fingerprint = f OFFSET 0);

-- name: freeze_live
CREATE TEMPORARY TABLE frozen AS SELECT * FROM {live}.state;

-- name: differences
SELECT tenant, kind, owner, grp, key, f.lane, f.due, f.body::text, s.lane, s.due, s.body::text
FROM frozen f FULL JOIN state s USING (tenant, kind, owner, grp, key)
WHERE (f.lane, f.due, f.body::text) IS DISTINCT FROM (s.lane, s.due, s.body::text)
ORDER BY 1, 2, 3, 4, 5;

-- name: copies
SELECT nspname::text, obj_description(oid, 'pg_namespace') FROM pg_namespace
WHERE starts_with(nspname::text, $1);

-- name: comment
SELECT format('COMMENT ON SCHEMA %I IS %L', $1::text, $2::text);

-- name: hold_workers
-- If this process freezes, Postgres ends its session and the workers go on.
SET LOCAL idle_in_transaction_session_timeout = '60s';
LOCK {live}.lanes IN EXCLUSIVE MODE;

-- name: mark
WITH moved AS (
    UPDATE {live}.lanes SET batch = batch + 1, epoch = epoch + 1 RETURNING lane, batch, through)
INSERT INTO {live}.merges SELECT lane, batch, through, $1, '{{}}' FROM moved;

-- name: exchange
CREATE TEMPORARY TABLE exchanged AS
SELECT tenant, kind, owner, grp, key, l.lane AS old_lane, l.due AS old_due, l.body AS old_body,
       c.lane AS new_lane, c.due AS new_due, c.body AS new_body
FROM {live}.state l FULL JOIN state c USING (tenant, kind, owner, grp, key)
WHERE (l.lane, l.due, l.body::text) IS DISTINCT FROM (c.lane, c.due, c.body::text);
ANALYZE exchanged;
DELETE FROM {live}.state
WHERE (tenant, kind, owner, grp, key) IN (SELECT tenant, kind, owner, grp, key FROM exchanged);
INSERT INTO {live}.state
SELECT tenant, kind, owner, grp, key, new_lane, new_due, new_body FROM exchanged
WHERE new_lane IS NOT NULL;
DELETE FROM state
WHERE (tenant, kind, owner, grp, key) IN (SELECT tenant, kind, owner, grp, key FROM exchanged);
INSERT INTO state
SELECT tenant, kind, owner, grp, key, old_lane, old_due, old_body FROM exchanged
WHERE old_lane IS NOT NULL;
-- The copy may have applied what the workers refused.
INSERT INTO {live}.seen SELECT * FROM seen c
WHERE NOT EXISTS (SELECT FROM {live}.seen l WHERE l.fingerprint = c.fingerprint);
CREATE TEMPORARY TABLE stale (lane text, kind text, tenant text, owner text, grp text);

-- name: note_stale_buckets
INSERT INTO stale
SELECT DISTINCT coalesce(new_lane, old_lane), kind, tenant, owner, grp FROM exchanged
WHERE kind = ANY ($1);

-- name: stale_buckets
SELECT kind, tenant, owner, grp FROM stale WHERE lane = $1;

-- name: owe_to_redis
INSERT INTO {live}.outbox (lane, sink, batch, payload)
SELECT lane, 'redis', batch, $2 FROM {live}.lanes WHERE lane = $1;

-- name: obstacles
-- Whether anything is unsent, and a kind of row that is not among these.
SELECT EXISTS (SELECT FROM outbox WHERE sink = 'kafka'),
       (SELECT min(kind) FROM state WHERE kind <> ALL ($1));

-- name: owners
-- Whose rows there are. A row of a lane that is about one user goes where that user goes.
SELECT DISTINCT split_part(lane, '/', 1), tenant,
       CASE WHEN kind = ANY ($2) THEN body ->> 'user_id' ELSE owner END
FROM state WHERE kind <> ALL ($1);

-- name: create_homes
CREATE TEMPORARY TABLE homes (side text, tenant text COLLATE "C", name text COLLATE "C", lane text)
ON COMMIT DROP;

-- name: move_owned
UPDATE state s SET lane = h.lane FROM homes h
WHERE s.kind <> ALL ($1) AND s.lane <> h.lane
  AND (split_part(s.lane, '/', 1), s.tenant, s.owner) = (h.side, h.tenant, h.name);

-- name: move_with_user
UPDATE state s SET lane = h.lane, owner = h.lane FROM homes h
WHERE s.kind = ANY ($1) AND s.lane <> h.lane
  AND (split_part(s.lane, '/', 1), s.tenant, s.body ->> 'user_id') = (h.side, h.tenant, h.name);

-- name: copy_to_new_lanes
INSERT INTO state
SELECT tenant, kind, new_lane, grp, key, new_lane, due, body
FROM state, generate_series($2::integer, $3::integer - 1) AS n,
     concat(split_part(lane, '/', 1), '/', n) AS new_lane
WHERE kind = ANY ($1) AND split_part(lane, '/', 2) = '0'
ON CONFLICT (tenant, kind, owner, grp, key) DO UPDATE SET due = excluded.due, body = excluded.body;

-- name: set_partitions
-- Redis's versions are lanes' batch numbers, so it starts afresh under a new id.
WITH unwanted_rows AS (DELETE FROM state WHERE split_part(lane, '/', 2)::integer >= $1),
     unwanted_lanes AS (DELETE FROM lanes WHERE split_part(lane, '/', 2)::integer >= $1),
     unwanted_merges AS (DELETE FROM merges WHERE split_part(lane, '/', 2)::integer >= $1),
     owed AS (DELETE FROM outbox WHERE sink = 'redis'),
     new_lanes AS (
         INSERT INTO lanes (lane)
         SELECT concat(side, '/', n) FROM unnest(ARRAY['user', 'role']) AS side,
                                          generate_series(0, $1 - 1) AS n
         ON CONFLICT DO NOTHING)
UPDATE installation SET partitions = $1, id = gen_random_uuid();

-- name: start_afresh
-- Whoever held a lane of the database that was here is fenced, and Redis starts afresh.
WITH fenced AS (UPDATE lanes SET epoch = greatest(epoch, $1::bigint) + 1)
UPDATE installation SET id = gen_random_uuid();

-- name: people
-- Whatever may be a person's name: the users, and any text in the kinds of row that name others.
SELECT owner FROM state WHERE tenant = $1 AND lane LIKE 'user/%'
UNION
SELECT name
FROM state,
     unnest(ARRAY['strict $.** ? (@.type() == "string")',
                  'strict $.** ? (@.type() == "object").keyvalue().key']::jsonpath[]) AS path,
     LATERAL (SELECT found #>> '{}' AS name FROM jsonb_path_query(body::jsonb, path) AS found) AS names
WHERE tenant = $1 AND kind = ANY ($2) AND length(name) <= 255 AND (kind, key) <> ('uow', name);
