-- name: of_every_tenant
-- The rows of one kind. Stepping from tenant to tenant keeps to the primary key.
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM state
    UNION ALL
    SELECT (SELECT min(tenant) FROM state WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
)
SELECT name, owner, key, body::text
FROM tenants, LATERAL (SELECT * FROM state WHERE tenant = name AND kind = $1 OFFSET 0) AS found;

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

-- name: put_row
INSERT INTO state (kind, tenant, owner, grp, key, lane, due, body)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8::text::json)
ON CONFLICT (tenant, kind, owner, grp, key) DO UPDATE SET due = excluded.due, body = excluded.body;

-- name: delete_row
DELETE FROM state WHERE (kind, tenant, owner, grp, key) = ($1, $2, $3, $4, $5);

-- name: named_beside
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
) AS named WHERE user_id IS NOT NULL GROUP BY user_id;

-- name: leave_queue
DELETE FROM nightly_queue WHERE (tenant, user_id) = ($1, $2);

-- name: parked_before
SELECT id, (extract(epoch FROM parked_at) * 1000)::bigint, topic, error, item FROM parked
WHERE id < $1 ORDER BY id DESC LIMIT $2;

-- name: unpark
DELETE FROM parked WHERE id = ANY ($1);
