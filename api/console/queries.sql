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
