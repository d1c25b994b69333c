-- name: versioned_buckets
-- Each group's rows as one JSON object, with the number of the last batch that they reflect.
SELECT coalesce((SELECT batch FROM lanes WHERE lane = b.lane), 0),
       (SELECT coalesce(json_object_agg(key, body ORDER BY key), '{}')::text FROM state
        WHERE (kind, tenant, owner, grp) = (b.kind, b.tenant, b.owner, b.grp))
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
    WITH ORDINALITY AS b (kind, tenant, owner, grp, lane, place)
ORDER BY b.place;

-- name: seen_among
-- The inner SELECT hides the array's length, or Postgres would plan this anew for each call.
SELECT f FROM unnest((SELECT $1::bytea[])) AS f,
    LATERAL (SELECT FROM seen WHERE fingerprint = f OFFSET 0) AS s;
