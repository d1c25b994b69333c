-- name: server
SELECT current_user AS role, quote_ident(current_user) AS quoted_role,
    quote_ident(current_database()) AS database, quote_ident(current_schema()) AS schema,
    pg_is_in_recovery() AS is_standby,
    has_database_privilege(current_database(), 'CREATE')
        AND has_database_privilege(current_database(), 'TEMPORARY') AS may_maintain,
    coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AS may_create,
    (SELECT json_object_agg(name, setting) FROM pg_settings WHERE name = ANY($1)) AS settings;

-- name: connections
SELECT (SELECT sum(numbackends)::int FROM pg_stat_database) AS connections,
    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = current_user AND NOT rolsuper)
        AS role_limit,
    (SELECT count(*) FROM pg_stat_activity WHERE usename = current_user) AS role_connections,
    (SELECT nullif(datconnlimit, -1) FROM pg_database, pg_roles
        WHERE datname = current_database() AND rolname = current_user AND NOT rolsuper)
        AS database_limit,
    (SELECT numbackends FROM pg_stat_database WHERE datname = current_database())
        AS database_connections;

-- name: tables
SELECT relname AS name, quote_ident(pg_get_userbyid(relowner)) AS owner,
    pg_has_role(relowner, 'USAGE') AS is_ours,
    (SELECT bool_and(has_table_privilege(pg_class.oid, privilege))
        FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS privilege) AS is_usable
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = current_schema() AND relkind = 'r' AND relname = ANY($1) ORDER BY relname;

-- name: replication
-- Without the role pg_monitor, all but the name is null.
SELECT application_name AS name, sync_state, extract(epoch FROM flush_lag)::float AS seconds,
    pg_wal_lsn_diff(pg_current_wal_flush_lsn(), flush_lsn)::bigint AS bytes,
    extract(epoch FROM clock_timestamp() - reply_time)::float AS silent
FROM pg_stat_replication WHERE state IS NULL OR state IN ('streaming', 'catchup');

-- name: slots
SELECT slot_name AS name, pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn)::bigint AS bytes
FROM pg_replication_slots WHERE NOT active AND restart_lsn IS NOT NULL;

-- name: source_of_setting
SELECT source FROM pg_settings WHERE name = $1;

-- name: clock
SELECT extract(epoch FROM clock_timestamp())::float;
