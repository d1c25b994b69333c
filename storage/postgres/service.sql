-- What the service layer asks by name. storage/sqlite/service.sql has the same names.

-- name: add_key
INSERT INTO api_keys (id, digest, tenant, scope, user_id, actors, name, expires_at, relays_answers)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
RETURNING id, digest, tenant, scope, user_id, actors, name, created_at, expires_at, revoked_at,
    relays_answers;

-- name: keys_among
SELECT id, digest, tenant, scope, user_id, actors, name, created_at, expires_at, revoked_at,
    relays_answers
FROM api_keys WHERE id = ANY ($1::text[]);

-- name: keys
SELECT id, digest, tenant, scope, user_id, actors, name, created_at, expires_at, revoked_at,
    relays_answers
FROM api_keys WHERE $1::text IS NULL OR tenant = $1 ORDER BY tenant, created_at, id;

-- name: key_names
SELECT 'key:' || id, name FROM api_keys WHERE id = ANY ($1::text[]);

-- name: revoke_key
UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1;

-- name: purge_keys
DELETE FROM api_keys WHERE NOT EXISTS (
    SELECT FROM api_keys WHERE revoked_at IS NULL AND (expires_at IS NULL OR expires_at > now()));

-- name: standing
-- Whether there is any key at all, and which of these are revoked, gone, or have lost an actor.
SELECT EXISTS (SELECT FROM api_keys), ARRAY(
    SELECT held.id FROM unnest($1::text[], $2::int[]) AS held (id, actors)
    WHERE NOT EXISTS (
        SELECT FROM api_keys k
        WHERE k.id = held.id AND k.revoked_at IS NULL AND cardinality(k.actors) = held.actors));

-- name: open_session
WITH ended AS (DELETE FROM console_sessions WHERE expires_at <= now())
INSERT INTO console_sessions VALUES ($1, $2, now() + make_interval(secs => $3));

-- name: keys_of_sessions
SELECT s.digest, id, k.digest, tenant, scope, user_id, actors, name, k.created_at, k.expires_at,
    revoked_at, relays_answers
FROM console_sessions s JOIN api_keys k ON k.id = s.key_id
WHERE s.digest = ANY (ARRAY(SELECT decode(unnest($1::text[]), 'hex'))) AND s.expires_at > now();

-- name: close_session
DELETE FROM console_sessions WHERE digest = $1;

-- name: limits
SELECT tenant, rate, burst, request_bytes FROM tenant_limits ORDER BY tenant;

-- name: set_limits
INSERT INTO tenant_limits AS old VALUES ($1, $2, $3, $4)
ON CONFLICT (tenant) DO UPDATE SET
    rate = coalesce($2, old.rate),
    burst = coalesce($3, old.burst),
    request_bytes = coalesce($4, old.request_bytes);

-- name: reset_limits
DELETE FROM tenant_limits WHERE tenant = $1;

-- name: record
INSERT INTO audit (actor, scope, via, outcome, tenant, action, target, user_id, event_id, decided_by)
SELECT $1, $2, $3, $4, *
FROM unnest($5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[])
RETURNING id;

-- name: settle
UPDATE audit SET outcome = known.outcome
FROM unnest($1::bigint[], $2::text[]) AS known (id, outcome) WHERE audit.id = known.id;

-- name: name_target
UPDATE audit SET target = $2 WHERE id = ANY ($1::bigint[]) AND target <> '(erased)';

-- name: trail
SELECT id, time, tenant, actor, scope, via, action, user_id, target, event_id, outcome, decided_by
FROM audit
WHERE tenant = ANY ($1::text[])
  AND ($2::text IS NULL OR user_id = $2)
  AND ($3::text IS NULL OR actor = $3)
  AND ($4::text IS NULL OR action = $4)
  AND ($5::timestamptz IS NULL OR time >= $5)
ORDER BY id DESC LIMIT $6 OFFSET $7;

-- name: prune
DELETE FROM audit WHERE id IN (
    SELECT id FROM audit WHERE time < now() - make_interval(secs => $1)
    ORDER BY time LIMIT $2 FOR UPDATE SKIP LOCKED)
RETURNING id;

-- name: forget_user
WITH revoked AS (
    UPDATE api_keys
    SET revoked_at = coalesce(revoked_at, now()), user_id = NULL, actors = '{}', name = ''
    WHERE tenant = $1 AND user_id = $2
    RETURNING id
), narrowed AS (
    UPDATE api_keys SET actors = array_remove(actors, $2)
    WHERE tenant = $1 AND user_id <> $2 AND $2 = ANY (actors)
), signed_out AS (
    DELETE FROM console_sessions WHERE key_id IN (SELECT id FROM revoked)
), unnamed AS (
    UPDATE audit SET decided_by = NULL
    WHERE tenant = $1 AND decided_by = $2 AND user_id IS DISTINCT FROM $2
)
UPDATE audit SET user_id = NULL, event_id = NULL, decided_by = nullif(decided_by, $2),
    target = CASE WHEN target LIKE 'scope=%' THEN target ELSE '(erased)' END
WHERE tenant = $1 AND user_id = $2;

-- name: of_every_tenant
-- The rows of one kind. Stepping from tenant to tenant keeps to the primary key.
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
)
SELECT name, owner, key, body::text
FROM tenants, LATERAL (SELECT * FROM state WHERE tenant = name AND kind = $1 OFFSET 0) AS found;

-- name: dependencies
-- Those of one tenant or of all, with the counts of their minutes from $2 on, and how many there
-- are. If not all fit, the troubled go first, and the tenants take turns.
WITH RECURSIVE tenants (name) AS (
    SELECT coalesce($1::text COLLATE "C", (SELECT min(tenant) FROM state))
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants
    WHERE name IS NOT NULL AND $1 IS NULL
), listed AS (
    SELECT name, key, body::text, body ->> 'state' IS NULL AS is_healthy
    FROM tenants, LATERAL (
        SELECT key, body FROM state WHERE tenant = name AND kind = 'dependency' OFFSET 0
    ) AS found
), chosen AS (
    SELECT *, count(*) OVER () AS total,
        row_number() OVER (PARTITION BY name, is_healthy ORDER BY key) AS turn
    FROM listed ORDER BY is_healthy, turn, name LIMIT $3
)
SELECT name, body, calls, errors, throttled, total FROM chosen, LATERAL (
    SELECT coalesce(sum((body ->> 'calls')::bigint), 0)::bigint AS calls,
        coalesce(sum((body ->> 'errors')::bigint), 0)::bigint AS errors,
        coalesce(sum((body ->> 'throttled')::bigint), 0)::bigint AS throttled
    FROM state
    WHERE tenant = name AND kind = 'dependency_minute' AND owner = '' AND grp = chosen.key
        AND key >= $2
) AS recent
ORDER BY name, key;

-- name: named_in_tables
-- The users of a tenant whom the tables beside `state` name, and since when.
SELECT user_id, min(since)::bigint FROM (
    SELECT user_id, night AS since FROM nightly_queue WHERE tenant = $1
    UNION ALL
    SELECT user_id, extract(epoch FROM created_at) * 1000 FROM api_keys WHERE tenant = $1
    UNION ALL
    SELECT actor COLLATE "C", extract(epoch FROM created_at) * 1000
    FROM api_keys, unnest(actors) AS actor WHERE tenant = $1
    UNION ALL
    SELECT user_id, extract(epoch FROM min(time)) * 1000 FROM audit
    WHERE tenant = $1 AND user_id IS NOT NULL GROUP BY user_id
    UNION ALL
    SELECT decided_by, extract(epoch FROM min(time)) * 1000 FROM audit
    WHERE tenant = $1 AND decided_by IS NOT NULL GROUP BY decided_by
) AS named WHERE user_id IS NOT NULL GROUP BY user_id;

-- name: leave_queue
DELETE FROM nightly_queue WHERE (tenant, user_id) = ($1, $2);

-- name: keep_delivery
WITH kept AS (
    INSERT INTO kept_deliveries (
        tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside,
        people, made_at, is_request)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) ON CONFLICT DO NOTHING)
INSERT INTO delivery_lines AS old VALUES ($3, greatest($5, $9), $6 > 0)
ON CONFLICT (line) DO UPDATE SET due_at = least(old.due_at, $5), version = old.version + 1;

-- name: named_in_deliveries
SELECT person, min(made_at) FROM kept_deliveries, unnest(people) AS person
WHERE tenant = $1 GROUP BY person;

-- name: forget_deliveries
DELETE FROM kept_deliveries WHERE tenant = $1 AND $2 = ANY (people);

-- name: parked_before
SELECT id, (extract(epoch FROM parked_at) * 1000)::bigint, topic, error, item FROM parked
WHERE id < $1 ORDER BY id DESC LIMIT $2;

-- name: unpark
DELETE FROM parked WHERE id = ANY ($1);

-- name: tenants
-- Hops along the primary key, so the cost is by tenants and not by rows.
WITH RECURSIVE hop AS (
    SELECT min(tenant) AS tenant FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > hop.tenant) FROM hop WHERE tenant IS NOT NULL
)
SELECT tenant FROM hop WHERE tenant <> '' LIMIT $1;

-- name: owners
-- The first owners of rows of any of these kinds, found in the same way.
WITH RECURSIVE hop AS (
    SELECT kind, ''::text COLLATE "C" AS owner, 0 AS hops FROM unnest($2::text[]) AS kind
    UNION ALL
    SELECT kind, (SELECT min(s.owner) FROM state s
                  WHERE s.tenant = $1 AND s.kind = hop.kind AND s.owner > hop.owner), hops + 1
    FROM hop WHERE owner IS NOT NULL AND hops < $3
)
SELECT DISTINCT owner FROM hop WHERE owner <> '' ORDER BY owner LIMIT $3;

-- name: unindexed
-- The next users of a tenant whose index has not reached their latest turn.
SELECT owner FROM state
WHERE tenant = $1 AND kind = 'conversation_profile' AND owner > $2
  AND coalesce((body ->> 'indexed')::bigint, 0) < coalesce((body ->> 'turns')::bigint, 0)
ORDER BY owner LIMIT $3;

-- name: last_night
-- The first worker ever to ask starts the schedule: nights before that are not made up for.
WITH started AS (INSERT INTO nightly_schedule (night) VALUES ($1) ON CONFLICT DO NOTHING)
SELECT night FROM nightly_schedule;

-- name: begin_night
-- Of the workers that find the same night due, one moves the mark, and only it fills the queue.
WITH moved AS (UPDATE nightly_schedule SET night = $2 WHERE night = $1 RETURNING night)
INSERT INTO nightly_queue (tenant, user_id, night)
SELECT tenant, owner, night FROM state, moved WHERE kind = 'conversation_profile'
ON CONFLICT (tenant, user_id) DO UPDATE SET night = excluded.night, attempts = 0;

-- name: take
UPDATE nightly_queue SET free_at = now() + make_interval(secs => $1), attempts = attempts + 1
WHERE (tenant, user_id) = (SELECT tenant, user_id FROM nightly_queue WHERE free_at <= now()
                           ORDER BY free_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING tenant, user_id, night, attempts;

-- name: renew
UPDATE nightly_queue SET free_at = now() + make_interval(secs => $3)
WHERE (tenant, user_id) = ($1, $2);

-- name: put_back
-- An outage is no fault of the user's, and costs them no attempt.
UPDATE nightly_queue SET attempts = greatest(0, attempts - 1) WHERE (tenant, user_id) = ($1, $2);

-- name: finish
-- If another night has begun meanwhile, the row stays for that one.
DELETE FROM nightly_queue WHERE (tenant, user_id, night) = ($1, $2, $3);

-- name: lanes
SELECT lane, offsets::text, through FROM lanes;
