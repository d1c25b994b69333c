-- Each commit that changes what Redis has a copy of gives its lane a new stamp. A stamp is random,
-- since a number would come again after a failover that lost commits.
ALTER TABLE lanes ADD stamp text NOT NULL DEFAULT '';

-- Of a row for Redis: the lane's stamp before that commit, and after it.
ALTER TABLE outbox ADD follows text, ADD stamp text DEFAULT '';
ALTER TABLE outbox ALTER stamp DROP DEFAULT;

-- A trigger, so that an earlier release's commits are stamped too. The lane is locked already.
CREATE FUNCTION stamp_lane() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.stamp := left(md5(gen_random_uuid()::text), 16);
    EXECUTE format(
        'UPDATE %1$I.lanes SET stamp = $1 FROM %1$I.lanes AS was '
        'WHERE lanes.lane = $2 AND was.lane = $2 RETURNING was.stamp', TG_TABLE_SCHEMA)
    INTO NEW.follows USING NEW.stamp, NEW.lane;
    RETURN NEW;
END $$;

-- Rows from a backup have their stamps.
CREATE TRIGGER stamp_lane BEFORE INSERT ON outbox
FOR EACH ROW WHEN (NEW.sink = 'redis' AND NEW.stamp IS NULL) EXECUTE FUNCTION stamp_lane();
