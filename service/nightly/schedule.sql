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
