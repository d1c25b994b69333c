-- Times are milliseconds since the epoch. A lane is one partition of one agent, such as 'user/3'.

-- What must stay the same for as long as this database is used.
CREATE TABLE installation (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id           uuid    NOT NULL DEFAULT gen_random_uuid(),
    topic_prefix text    NOT NULL,
    partitions   integer NOT NULL,
    hash_key     text    NOT NULL DEFAULT gen_random_uuid()::text || gen_random_uuid()::text
);

CREATE TABLE lanes (
    lane    text   PRIMARY KEY,
    epoch   bigint NOT NULL DEFAULT 1,    -- raised by each worker that takes the lane
    batch   bigint NOT NULL DEFAULT 0,    -- the last one committed
    offsets jsonb  NOT NULL DEFAULT '{}', -- the next record to read, by topic
    through bigint NOT NULL DEFAULT 0     -- the broker's time for the last record read
);

-- All of the core's records. `body` is json, not jsonb, because a record must come back with its
-- keys in their order, or an answer could depend on whether it was cached.
CREATE TABLE state (
    tenant text COLLATE "C" NOT NULL,
    kind   text COLLATE "C" NOT NULL,
    owner  text COLLATE "C" NOT NULL,
    grp    text COLLATE "C" NOT NULL,
    key    text COLLATE "C" NOT NULL,
    lane   text COLLATE "C" NOT NULL,
    due    bigint,
    body   json NOT NULL,
    PRIMARY KEY (tenant, kind, owner, grp, key)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX state_due ON state (lane, due, kind, tenant, owner, grp, key) WHERE due IS NOT NULL;
CREATE INDEX state_scratch ON state (tenant, key) WHERE kind = 'scratch';

-- The inputs that were applied, so that a repeat changes nothing, and where each is in Kafka.
CREATE TABLE seen (
    fingerprint bytea  PRIMARY KEY,
    at          bigint NOT NULL,
    "offset"    bigint NOT NULL,
    lane        text COLLATE "C" NOT NULL,
    topic       text   NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX seen_age ON seen (lane, at);

-- The thresholds in force, by their digest.
CREATE TABLE policies (
    digest text  PRIMARY KEY,
    policy jsonb NOT NULL
);

-- Which records made up each batch. Their order within it is a function of the records alone.
CREATE TABLE merges (
    lane    text   NOT NULL,
    batch   bigint NOT NULL,
    through bigint NOT NULL,
    policy  text   NOT NULL,
    ranges  jsonb  NOT NULL, -- by topic: the first offset, and the one after the last
    PRIMARY KEY (lane, batch)
);

-- What a committed batch has still to tell Kafka or Redis.
CREATE TABLE outbox (
    lane    text   NOT NULL,
    sink    text   NOT NULL CHECK (sink IN ('kafka', 'redis')),
    batch   bigint NOT NULL,
    payload bytea  NOT NULL,
    PRIMARY KEY (lane, sink, batch)
);
ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL; -- too short-lived to be worth compressing

-- Outbox items that Kafka will never accept.
CREATE TABLE parked (
    id        bigserial   PRIMARY KEY,
    parked_at timestamptz NOT NULL DEFAULT now(),
    topic     text        NOT NULL,
    error     text        NOT NULL,
    item      bytea       NOT NULL
);

CREATE TYPE lane_step AS (
    lane text, epoch bigint, batch bigint, through bigint, offsets jsonb, ranges jsonb
);

-- One statement, so that a worker that freezes cannot hold a lock against its successor.
CREATE FUNCTION commit_batch(
    steps jsonb, policy_digest text,
    row_tenant text[], row_kind text[], row_owner text[], row_grp text[], row_key text[],
    row_lane text[], row_due bigint[], row_body text[],
    seen_fingerprint bytea[], seen_at bigint[], seen_offset bigint[], seen_lane text[],
    seen_topic text[],
    out_lane text[], out_sink text[], out_batch bigint[], out_payload bytea[]
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    step lane_step;
BEGIN
    FOR step IN SELECT * FROM jsonb_populate_recordset(NULL::lane_step, steps) ORDER BY 1, 3 LOOP
        UPDATE lanes SET batch = step.batch, offsets = step.offsets, through = step.through
        WHERE lane = step.lane AND epoch = step.epoch AND batch = step.batch - 1;
        IF NOT FOUND THEN
            RAISE EXCEPTION 'another worker has taken %', step.lane USING ERRCODE = 'lock_not_available';
        END IF;
        INSERT INTO merges VALUES (step.lane, step.batch, step.through, policy_digest, step.ranges);
    END LOOP;

    WITH changed AS (
        SELECT * FROM unnest(row_tenant, row_kind, row_owner, row_grp, row_key, row_lane, row_due, row_body)
            AS r (tenant, kind, owner, grp, key, lane, due, body)
    ), deleted AS (
        DELETE FROM state WHERE ctid = ANY (ARRAY(
            SELECT (SELECT s.ctid FROM state s
                    WHERE (s.tenant, s.kind, s.owner, s.grp, s.key) = (c.tenant, c.kind, c.owner, c.grp, c.key))
            FROM changed c WHERE c.body IS NULL))
    )
    INSERT INTO state
    SELECT tenant, kind, owner, grp, key, lane, due, body::json FROM changed WHERE body IS NOT NULL
    ON CONFLICT (tenant, kind, owner, grp, key) DO UPDATE SET due = excluded.due, body = excluded.body;

    INSERT INTO seen SELECT * FROM unnest(seen_fingerprint, seen_at, seen_offset, seen_lane, seen_topic)
    ON CONFLICT DO NOTHING;

    INSERT INTO outbox SELECT * FROM unnest(out_lane, out_sink, out_batch, out_payload);
END $$;

-- For people and reporting tools. habitus itself reads `state`.

CREATE VIEW workflow_role_attributes AS
SELECT md5(concat_ws('/', tenant, owner, grp, key))::uuid AS id,
       tenant,
       owner AS role_id,
       body ->> 'context_type' AS context_type,
       body ->> 'context_id' AS context_id,
       body ->> 'key' AS key,
       (body -> 'value')::jsonb AS value,
       successes / (successes + failures + 1) AS confidence_score,
       coalesce((body ->> 'is_toxic')::boolean, false) AS is_toxic,
       to_timestamp((body ->> 'created_at')::bigint / 1000.0) AS created_at,
       to_timestamp((body ->> 'last_accessed_at')::bigint / 1000.0) AS last_accessed_at
FROM state,
     LATERAL (SELECT coalesce((body ->> 'successes')::float8, 0) AS successes,
                     coalesce((body ->> 'failures')::float8, 0) AS failures) AS counts
WHERE kind = 'entry';

CREATE VIEW behavior_rules AS
SELECT tenant,
       owner AS user_id,
       body ->> 'id' AS id,
       body ->> 'agent_id' AS agent_id,
       body ->> 'name' AS name,
       body ->> 'rule_type' AS rule_type,
       (body -> 'trigger')::jsonb AS trigger_condition,
       jsonb_build_object('type', body ->> 'action', 'params', coalesce((body -> 'params')::jsonb, '{}')) AS action,
       coalesce((body ->> 'priority')::integer, 100) AS priority,
       coalesce(body ->> 'status', 'active') AS status,
       coalesce(body ->> 'created_from', 'manual') AS created_from
FROM state
WHERE kind = 'rule';
