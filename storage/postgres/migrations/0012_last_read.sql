-- By topic: the offset of the last record read, and the broker's time for it. They tell whether the
-- topic still holds what the lane's offsets were counted in.
ALTER TABLE lanes ADD last_read jsonb NOT NULL DEFAULT '{}';

-- It follows commit_batch in one statement, so the lanes are locked.
CREATE FUNCTION keep_last_read(steps jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lanes SET last_read = step.last_read
    FROM jsonb_to_recordset(steps) AS step (lane text, batch bigint, last_read jsonb)
    WHERE (lanes.lane, lanes.batch) = (step.lane, step.batch);
END $$;
