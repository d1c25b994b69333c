-- What Redis's copies of the rules are made from, and checked against.

-- name: lane_states
-- Of the users' lanes. The time tells this run of Postgres from any other.
SELECT i.id::text, pg_postmaster_start_time()::text, l.lane, l.stamp, l.through,
       (SELECT sum(value::bigint) FROM jsonb_each_text(l.offsets))::bigint
FROM installation i LEFT JOIN lanes l ON l.lane LIKE 'user/%';

-- name: groups
-- Each group's rows as one JSON object, with the state of its lane and its last batch, and
-- whether a worker has only just come to owe Redis something of that lane.
SELECT l.stamp, l.through, (SELECT sum(value::bigint) FROM jsonb_each_text(l.offsets))::bigint,
       coalesce(l.batch, 0),
       (SELECT coalesce(json_object_agg(key, body ORDER BY key), '{}')::text FROM state
        WHERE (kind, tenant, owner, grp) = (b.kind, b.tenant, b.owner, b.grp)),
       coalesce((SELECT committed_at > now() - interval '1 s' FROM outbox
                 WHERE lane = b.lane AND sink = 'redis' ORDER BY batch LIMIT 1), false)
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
    WITH ORDINALITY AS b (kind, tenant, owner, grp, lane, place)
    LEFT JOIN lanes l ON l.lane = b.lane
ORDER BY b.place;

-- name: owed
-- Those of these lanes that owe Redis something, with their states and what they owe.
SELECT l.lane, l.stamp, l.through,
       (SELECT sum(value::bigint) FROM jsonb_each_text(l.offsets))::bigint,
       o.stamps, o.follows, o.payloads
FROM lanes l, LATERAL (
    SELECT array_agg(stamp) AS stamps, array_agg(follows) AS follows, array_agg(payload) AS payloads
    FROM outbox WHERE lane = l.lane AND sink = 'redis') AS o
WHERE l.lane = ANY ($1) AND o.stamps IS NOT NULL;

-- name: paid
-- By stamp, since after a failover a batch's number may stand for another. It waits for no disk.
WITH paid AS (DELETE FROM outbox WHERE lane = ANY ($1) AND sink = 'redis' AND stamp = ANY ($2))
SELECT set_config('synchronous_commit', 'off', true);
