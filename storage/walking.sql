-- name: walk_tenant
-- A lane's rows of one kind from an address on, each with whether its body holds a text.
SELECT owner, grp, key, strpos(body::text, $7) > 0 FROM state
WHERE lane = $1 AND kind = $2 AND tenant = $3 AND (owner, grp, key) >= ($4, $5, $6)
ORDER BY owner, grp, key LIMIT $8;

-- name: walk_owner
SELECT owner, grp, key, strpos(body::text, $7) > 0 FROM state
WHERE lane = $1 AND kind = $2 AND tenant = $3 AND owner = $4 AND (grp, key) >= ($5, $6)
ORDER BY grp, key LIMIT $8;
