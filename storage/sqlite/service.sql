-- What the service layer asks by name. storage/postgres/service.sql has the same names, and the
-- comments. A list comes as a JSON array, a moment as milliseconds, and $now is the present.

-- name: add_key
INSERT INTO api_keys VALUES ($1, $2, $3, $4, $5, $6, $7, $now, $8, NULL, $9) RETURNING *;

-- name: keys_among
SELECT * FROM api_keys WHERE id IN (SELECT value FROM json_each($1));

-- name: keys
SELECT * FROM api_keys WHERE $1 IS NULL OR tenant = $1 ORDER BY tenant, created_at, rowid;

-- name: key_names
SELECT 'key:' || id, name FROM api_keys WHERE id IN (SELECT value FROM json_each($1));

-- name: revoke_key
UPDATE api_keys SET revoked_at = coalesce(revoked_at, $now) WHERE id = $1;

-- name: purge_keys
DELETE FROM api_keys WHERE NOT EXISTS (
    SELECT 1 FROM api_keys WHERE revoked_at IS NULL AND (expires_at IS NULL OR expires_at > $now));

-- name: standing
SELECT EXISTS (SELECT 1 FROM api_keys), json_group_array(held.value) AS withdrawn
FROM json_each($1) AS held
WHERE NOT EXISTS (
    SELECT 1 FROM api_keys k
    WHERE k.id = held.value AND k.revoked_at IS NULL
      AND json_array_length(k.actors) = json_extract($2, '$[' || held.key || ']'));

-- name: open_session
DELETE FROM console_sessions WHERE expires_at <= $now;
INSERT INTO console_sessions VALUES ($1, $2, $now + CAST($3 * 1000 AS INTEGER));

-- name: keys_of_sessions
SELECT s.digest, k.* FROM console_sessions s JOIN api_keys k ON k.id = s.key_id
WHERE lower(hex(s.digest)) IN (SELECT value FROM json_each($1)) AND s.expires_at > $now;

-- name: close_session
DELETE FROM console_sessions WHERE digest = $1;

-- name: limits
SELECT tenant, rate, burst, request_bytes FROM tenant_limits ORDER BY tenant;

-- name: set_limits
INSERT INTO tenant_limits VALUES ($1, $2, $3, $4)
ON CONFLICT (tenant) DO UPDATE SET
    rate = coalesce($2, rate),
    burst = coalesce($3, burst),
    request_bytes = coalesce($4, request_bytes);

-- name: reset_limits
DELETE FROM tenant_limits WHERE tenant = $1;

-- name: record
INSERT INTO audit
    (time, actor, scope, via, outcome, tenant, action, target, user_id, event_id, decided_by)
SELECT $now, $1, $2, $3, $4, tenant, json_extract($6, place), json_extract($7, place),
       json_extract($8, place), json_extract($9, place), json_extract($10, place)
FROM (SELECT value AS tenant, '$[' || key || ']' AS place FROM json_each($5) ORDER BY key)
RETURNING id;

-- name: settle
UPDATE audit SET outcome = json_extract($2, '$[' || known.key || ']')
FROM json_each($1) AS known WHERE audit.id = known.value;

-- name: name_target
UPDATE audit SET target = $2 WHERE id IN (SELECT value FROM json_each($1)) AND target <> '(erased)';

-- name: trail
SELECT * FROM audit
WHERE tenant IN (SELECT value FROM json_each($1))
  AND ($2 IS NULL OR user_id = $2)
  AND ($3 IS NULL OR actor = $3)
  AND ($4 IS NULL OR action = $4)
  AND ($5 IS NULL OR time >= $5)
ORDER BY id DESC LIMIT $6 OFFSET $7;

-- name: prune
DELETE FROM audit WHERE id IN (
    SELECT id FROM audit WHERE time < $now - $1 * 1000 ORDER BY time LIMIT $2)
RETURNING id;

-- name: forget_user
DELETE FROM console_sessions
WHERE key_id IN (SELECT id FROM api_keys WHERE tenant = $1 AND user_id = $2);
UPDATE api_keys
SET revoked_at = coalesce(revoked_at, $now), user_id = NULL, actors = '[]', name = ''
WHERE tenant = $1 AND user_id = $2;
UPDATE api_keys SET actors = (SELECT json_group_array(value) FROM json_each(actors) WHERE value <> $2)
WHERE tenant = $1 AND $2 IN (SELECT value FROM json_each(actors));
UPDATE audit SET decided_by = NULL WHERE tenant = $1 AND decided_by = $2;
UPDATE audit SET user_id = NULL, event_id = NULL,
    target = CASE WHEN target LIKE 'scope=%' THEN target ELSE '(erased)' END
WHERE tenant = $1 AND user_id = $2;

-- name: of_every_tenant
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
)
SELECT name, owner, key, body FROM tenants CROSS JOIN state ON tenant = name AND kind = $1;

-- name: dependencies
WITH RECURSIVE tenants (name) AS (
    SELECT coalesce($1, (SELECT min(tenant) FROM state))
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants
    WHERE name IS NOT NULL AND $1 IS NULL
), listed AS (
    SELECT name, key, body, json_extract(body, '$.state') IS NULL AS is_healthy
    FROM tenants CROSS JOIN state ON tenant = name AND kind = 'dependency'
), chosen AS (
    SELECT *, count(*) OVER () AS total,
        row_number() OVER (PARTITION BY name, is_healthy ORDER BY key) AS turn
    FROM listed ORDER BY is_healthy, turn, name LIMIT $3
)
SELECT name, chosen.body, coalesce(sum(json_extract(minute.body, '$.calls')), 0),
    coalesce(sum(json_extract(minute.body, '$.errors')), 0),
    coalesce(sum(json_extract(minute.body, '$.throttled')), 0), total
FROM chosen LEFT JOIN state AS minute ON tenant = name AND kind = 'dependency_minute' AND owner = ''
    AND grp = chosen.key AND minute.key >= $2
GROUP BY name, chosen.key ORDER BY name, chosen.key;

-- name: named_in_tables
SELECT user_id, min(since) FROM (
    SELECT user_id, night AS since FROM nightly_queue WHERE tenant = $1
    UNION ALL
    SELECT user_id, created_at FROM api_keys WHERE tenant = $1
    UNION ALL
    SELECT actor.value, created_at FROM api_keys, json_each(actors) AS actor WHERE tenant = $1
    UNION ALL
    SELECT user_id, min(time) FROM audit WHERE tenant = $1 AND user_id IS NOT NULL GROUP BY user_id
    UNION ALL
    SELECT decided_by, min(time) FROM audit
    WHERE tenant = $1 AND decided_by IS NOT NULL GROUP BY decided_by
) WHERE user_id IS NOT NULL GROUP BY user_id;

-- name: leave_queue
DELETE FROM nightly_queue WHERE tenant = $1 AND user_id = $2;

-- name: keep_delivery
INSERT OR IGNORE INTO kept_deliveries (
    tenant, id, line, body, kept_at, attempts, status, tried_at, due_at, not_before, is_aside,
    people, made_at, is_request)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14);
INSERT INTO delivery_lines VALUES ($3, max($5, $9), $6 > 0, 0)
ON CONFLICT (line) DO UPDATE SET due_at = min(due_at, $5), version = version + 1;

-- name: named_in_deliveries
SELECT person.value, min(made_at) FROM kept_deliveries, json_each(people) AS person
WHERE tenant = $1 GROUP BY person.value;

-- name: forget_deliveries
DELETE FROM kept_deliveries WHERE tenant = $1 AND $2 IN (SELECT value FROM json_each(people));

-- name: parked_before
-- The log takes an output of any size, so none is ever parked.
SELECT NULL WHERE false;

-- name: unpark
SELECT NULL WHERE false;

-- name: tenants
WITH RECURSIVE hop (name) AS (
    SELECT min(tenant) FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM hop WHERE name IS NOT NULL
)
SELECT name FROM hop WHERE name <> '' LIMIT $1;

-- name: owners
WITH RECURSIVE hop (kind, owner, hops) AS (
    SELECT value, '', 0 FROM json_each($2)
    UNION ALL
    SELECT kind, (SELECT min(s.owner) FROM state s
                  WHERE s.tenant = $1 AND s.kind = hop.kind AND s.owner > hop.owner), hops + 1
    FROM hop WHERE owner IS NOT NULL AND hops < $3
)
SELECT DISTINCT owner FROM hop WHERE owner <> '' ORDER BY owner LIMIT $3;

-- name: unindexed
SELECT owner FROM state
WHERE tenant = $1 AND kind = 'conversation_profile' AND owner > $2
  AND coalesce(json_extract(body, '$.indexed'), 0) < coalesce(json_extract(body, '$.turns'), 0)
ORDER BY owner LIMIT $3;

-- name: last_night
INSERT OR IGNORE INTO nightly_schedule VALUES (1, $1);
SELECT night FROM nightly_schedule WHERE changes() = 0;

-- name: begin_night
INSERT INTO nightly_queue (tenant, user_id, night, free_at)
SELECT tenant, owner, $2, $now FROM state
WHERE kind = 'conversation_profile' AND (SELECT night FROM nightly_schedule) = $1
ON CONFLICT (tenant, user_id) DO UPDATE SET night = excluded.night, attempts = 0;
UPDATE nightly_schedule SET night = $2 WHERE night = $1;

-- name: take
UPDATE nightly_queue SET free_at = $now + CAST($1 * 1000 AS INTEGER), attempts = attempts + 1
WHERE rowid = (SELECT rowid FROM nightly_queue WHERE free_at <= $now ORDER BY free_at LIMIT 1)
RETURNING tenant, user_id, night, attempts;

-- name: renew
UPDATE nightly_queue SET free_at = $now + CAST($3 * 1000 AS INTEGER)
WHERE tenant = $1 AND user_id = $2;

-- name: put_back
UPDATE nightly_queue SET attempts = max(0, attempts - 1) WHERE tenant = $1 AND user_id = $2;

-- name: finish
DELETE FROM nightly_queue WHERE tenant = $1 AND user_id = $2 AND night = $3;

-- name: lanes
SELECT lane, offsets, through FROM lanes;
