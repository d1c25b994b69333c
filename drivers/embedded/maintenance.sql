-- What a replay, a restore and a move ask of the file.

-- name: rows
SELECT * FROM state ORDER BY tenant, kind, owner, grp, key;

-- name: add_row
INSERT INTO state VALUES (?, ?, ?, ?, ?, ?, ?, ?);

-- name: delete_row
DELETE FROM state WHERE (tenant, kind, owner, grp, key) = (?, ?, ?, ?, ?);

-- name: rows_of_kind
-- The snapshot's too, since a state that is being replaced may have lost some.
SELECT tenant, key, body FROM state WHERE kind = ?1
UNION SELECT tenant, key, body FROM snapshot WHERE kind = ?1;

-- name: copied_rows
SELECT tenant, kind, owner, grp, key, lane, due, body FROM copied_state WHERE copy = ?;

-- name: add_copied
INSERT INTO copied_state VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: drop_copy
DELETE FROM copies WHERE name = ?;

-- name: fence
UPDATE lanes SET epoch = random();

-- name: set_hash_key
UPDATE installation SET hash_key = ?;

-- name: policy
SELECT policy FROM policies WHERE digest = ?;

-- name: last_key_id
-- That of the last input, or with an empty log that of the newest settings.
SELECT json_extract(policy, '$.hash_key_id') FROM policies
ORDER BY digest IS (SELECT policy FROM log WHERE policy IS NOT NULL ORDER BY position DESC) DESC,
         rowid DESC;

-- name: inputs_after
SELECT count(*) FROM log WHERE position > ? AND policy IS NOT NULL;

-- name: last_record_through
SELECT position, timestamp, value FROM log WHERE position <= ? ORDER BY position DESC LIMIT 1;

-- name: has_record
SELECT 1 FROM log WHERE (position, timestamp, value) = (?, ?, ?);

-- name: people
-- The users, and any text in the kinds of row that name others.
WITH parts AS (
    SELECT part.key, part.atom FROM state, json_tree(body) AS part
    WHERE tenant = ?1 AND kind IN (SELECT value FROM json_each(?2)))
SELECT owner FROM state WHERE tenant = ?1 AND lane LIKE 'user/%'
UNION SELECT key FROM parts WHERE typeof(key) = 'text'
UNION SELECT atom FROM parts WHERE typeof(atom) = 'text' AND length(atom) <= 255;

-- name: is_in_use
SELECT EXISTS (SELECT 1 FROM state) OR EXISTS (SELECT 1 FROM log)
    OR EXISTS (SELECT 1 FROM api_keys) OR EXISTS (SELECT 1 FROM tenant_limits)
    OR EXISTS (SELECT 1 FROM audit);

-- name: start_afresh
UPDATE installation SET taken_at = NULL, moved_at = NULL;
UPDATE lanes SET epoch = random();
DELETE FROM copies;

-- name: skip_to
DELETE FROM sqlite_sequence WHERE name = 'log';
INSERT INTO sqlite_sequence VALUES ('log', $end);
UPDATE installation SET trimmed_through = $end;

-- name: still_wanted
-- The commands, and what the webhook has yet to deliver.
SELECT topic, CAST(key AS TEXT), value FROM log
WHERE topic = ?1
   OR (topic IN (?2, ?3) AND position > (SELECT position FROM webhook WHERE holder <> ''))
ORDER BY position;

-- name: create_expected
CREATE TABLE refused ("offset" INTEGER PRIMARY KEY);
CREATE TABLE expected (
    fingerprint BLOB PRIMARY KEY, at INTEGER, "offset" INTEGER, topic TEXT, again INTEGER
) WITHOUT ROWID;

-- name: expect
-- The row of an input, unless it is an event that was refused.
INSERT INTO expected SELECT ?1, ?2, ?3, ?4, 0
WHERE ?4 <> ?5 OR ?3 NOT IN refused
ON CONFLICT DO UPDATE SET again = 1;

-- name: seen_differences
SELECT fingerprint, s.at, s."offset", s.topic, e.at, e."offset", e.topic, e.again
FROM (SELECT fingerprint FROM seen UNION SELECT fingerprint FROM expected)
LEFT JOIN seen s USING (fingerprint) LEFT JOIN expected e USING (fingerprint)
WHERE e.again OR (s.at, s."offset", s.topic) IS NOT (e.at, e."offset", e.topic)
ORDER BY coalesce(s.at, e.at), 1;

-- name: has_key_through
SELECT 1 FROM log WHERE (topic, "offset", key) = (?, ?, ?) AND position <= ?;
