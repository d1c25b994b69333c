-- name: add_key
INSERT INTO api_keys (id, digest, tenant, scope, user_id, actors, name, expires_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
RETURNING *;

-- name: key
SELECT * FROM api_keys WHERE id = $1;

-- name: keys
SELECT * FROM api_keys WHERE $1::text IS NULL OR tenant = $1 ORDER BY tenant, created_at, id;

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

-- name: key_of_session
SELECT k.* FROM console_sessions s JOIN api_keys k ON k.id = s.key_id
WHERE s.digest = $1 AND s.expires_at > now();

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
INSERT INTO audit (actor, scope, via, outcome, tenant, action, target, user_id, event_id)
SELECT $1, $2, $3, $4, *
FROM unnest($5::text[], $6::text[], $7::text[], $8::text[], $9::text[])
RETURNING id;

-- name: settle
UPDATE audit SET outcome = known.outcome
FROM unnest($1::bigint[], $2::text[]) AS known (id, outcome) WHERE audit.id = known.id;

-- name: name_target
UPDATE audit SET target = $2 WHERE id = ANY ($1::bigint[]) AND target = '';

-- name: trail
SELECT * FROM audit
WHERE tenant = ANY ($1::text[])
  AND ($2::text IS NULL OR user_id = $2)
  AND ($3::text IS NULL OR actor = $3)
  AND ($4::text IS NULL OR action = $4)
  AND ($5::timestamptz IS NULL OR time >= $5)
ORDER BY id DESC LIMIT $6 OFFSET $7;

-- name: prune
DELETE FROM audit WHERE id IN (
    SELECT id FROM audit WHERE time < now() - make_interval(secs => $1)
    ORDER BY time LIMIT $2 FOR UPDATE SKIP LOCKED);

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
)
UPDATE audit SET user_id = NULL, event_id = NULL, target = '(erased)'
WHERE tenant = $1 AND user_id = $2;
