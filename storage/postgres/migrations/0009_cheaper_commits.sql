-- A worker sends a column as one JSON array, and fingerprints end to end.

CREATE FUNCTION array_of(items text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT json_array_elements_text(items::json));
END $$;

CREATE FUNCTION fingerprints_in(joined bytea) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT substr(joined, generate_series(1, length(joined), 20), 20));
END $$;

-- ANY probes the index in the order of its keys, which a join does not. A plan made while the
-- table was small must not go on scanning it.
CREATE FUNCTION already_seen(wanted bytea[]) RETURNS SETOF bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT fingerprint FROM seen WHERE fingerprint = ANY (wanted);
END $$;

-- One statement, so that a worker that freezes cannot hold a lock against its successor.
CREATE OR REPLACE FUNCTION commit_batch(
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

    -- The lanes are locked, so nobody else writes these rows. ON CONFLICT would lock each again.
    WITH changed AS MATERIALIZED (
        SELECT r.*, (SELECT s.ctid FROM state s
                     WHERE (s.tenant, s.kind, s.owner, s.grp, s.key) = (r.tenant, r.kind, r.owner, r.grp, r.key))
                    AS place
        FROM unnest(row_tenant, row_kind, row_owner, row_grp, row_key, row_lane, row_due, row_body)
            AS r (tenant, kind, owner, grp, key, lane, due, body)
    ), deleted AS (
        DELETE FROM state WHERE ctid = ANY (ARRAY(SELECT place FROM changed WHERE body IS NULL))
    ), updated AS (
        UPDATE state s SET due = c.due, body = c.body::json FROM changed c
        WHERE s.ctid = c.place AND c.body IS NOT NULL
    )
    INSERT INTO state SELECT tenant, kind, owner, grp, key, lane, due, body::json FROM changed
    WHERE place IS NULL AND body IS NOT NULL;

    -- ON CONFLICT doubles the cost, and only an id that comes on two lanes at once needs it.
    BEGIN
        INSERT INTO seen
        SELECT * FROM unnest(seen_fingerprint, seen_at, seen_offset, seen_lane, seen_topic) ORDER BY 1;
    EXCEPTION WHEN unique_violation THEN
        INSERT INTO seen
        SELECT * FROM unnest(seen_fingerprint, seen_at, seen_offset, seen_lane, seen_topic) ORDER BY 1
        ON CONFLICT DO NOTHING;
    END;

    INSERT INTO outbox SELECT * FROM unnest(out_lane, out_sink, out_batch, out_payload);
END $$;

-- Outputs shrink to a quarter, and the WAL with them. Only lz4 is fast enough to be worth it.
DO $$
BEGIN
    ALTER TABLE outbox ALTER payload SET COMPRESSION lz4, ALTER payload SET STORAGE EXTENDED;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;
