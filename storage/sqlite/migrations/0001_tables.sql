-- Times are milliseconds since the epoch. The tables that Postgres has too mean the same here.

CREATE TABLE installation (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    hash_key TEXT NOT NULL,
    retention_days REAL,                         -- the last that a process was given
    erasures INTEGER NOT NULL DEFAULT 0,         -- how often a person's records were deleted
    vacuumed INTEGER NOT NULL DEFAULT 0,         -- how many of those a VACUUM has followed
    moved_at INTEGER,                            -- once set, the file takes no more events
    taken_at INTEGER,                            -- only in a backup
    trimmed_through INTEGER NOT NULL DEFAULT 0,  -- the last record that left the log by its age
    snapshot_position INTEGER NOT NULL DEFAULT 0 -- the last record that `snapshot` reflects
);
INSERT INTO installation (only_row, hash_key) VALUES (1, lower(hex(randomblob(32))));

-- One lane reads the log. Whoever changes `state` behind the engine must change its epoch.
CREATE TABLE lanes (
    lane    TEXT PRIMARY KEY,
    epoch   INTEGER NOT NULL,
    batch   INTEGER NOT NULL,
    offsets TEXT    NOT NULL,
    through INTEGER NOT NULL
);
INSERT INTO lanes VALUES ('user/0', random(), 0, '{}', 0);

CREATE TABLE state (
    tenant TEXT NOT NULL,
    kind   TEXT NOT NULL,
    owner  TEXT NOT NULL,
    grp    TEXT NOT NULL,
    key    TEXT NOT NULL,
    lane   TEXT NOT NULL,
    due    INTEGER,
    body   TEXT NOT NULL,
    PRIMARY KEY (tenant, kind, owner, grp, key)
);
CREATE INDEX state_due ON state (lane, due, kind, tenant, owner, grp, key) WHERE due IS NOT NULL;
CREATE INDEX state_scratch ON state (tenant, key) WHERE kind = 'scratch';

-- The state as it was when records last left the log. A replay starts from it.
CREATE TABLE snapshot AS SELECT * FROM state;

-- What `habitus replay --into` has built, each as of a position in the log. An erasure drops them.
CREATE TABLE copies (
    name     TEXT PRIMARY KEY,
    position INTEGER NOT NULL,
    about    TEXT    NOT NULL -- JSON
);
CREATE TABLE copied_state (
    copy   TEXT NOT NULL REFERENCES copies ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    kind   TEXT NOT NULL,
    owner  TEXT NOT NULL,
    grp    TEXT NOT NULL,
    key    TEXT NOT NULL,
    lane   TEXT NOT NULL,
    due    INTEGER,
    body   TEXT NOT NULL
);

CREATE TABLE seen (
    fingerprint BLOB PRIMARY KEY,
    at          INTEGER NOT NULL,
    "offset"    INTEGER NOT NULL,
    topic       TEXT    NOT NULL
) WITHOUT ROWID;
CREATE INDEX seen_age ON seen (at);

CREATE TABLE policies (
    digest TEXT PRIMARY KEY,
    policy TEXT NOT NULL
);

-- Events, ticks and outputs. A repeat is not kept.
CREATE TABLE log (
    position   INTEGER PRIMARY KEY AUTOINCREMENT,
    topic      TEXT    NOT NULL,
    "offset"   INTEGER NOT NULL,
    timestamp  INTEGER NOT NULL, -- it never goes back
    key        BLOB,
    headers    BLOB    NOT NULL, -- MessagePack
    policy     TEXT,             -- of an input that a replay is to apply
    expires_at INTEGER,          -- of a record that must go before the others
    value      BLOB    NOT NULL,
    UNIQUE (topic, "offset")
);
CREATE INDEX log_key ON log (key);
CREATE INDEX log_age ON log (timestamp);
CREATE INDEX log_expiry ON log (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE topics (
    topic TEXT PRIMARY KEY,
    next  INTEGER NOT NULL -- offset
);

-- How far the webhook has come, and which process feeds it until `free_at`.
CREATE TABLE webhook (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    position INTEGER NOT NULL,
    holder   TEXT    NOT NULL,
    free_at  INTEGER NOT NULL
);
INSERT INTO webhook VALUES (1, 0, '', 0);

CREATE TABLE nightly_schedule (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    night    INTEGER NOT NULL
);

CREATE TABLE nightly_queue (
    tenant   TEXT    NOT NULL,
    user_id  TEXT    NOT NULL,
    night    INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    free_at  INTEGER NOT NULL,
    PRIMARY KEY (tenant, user_id)
);

CREATE TABLE api_keys (
    id         TEXT PRIMARY KEY,
    digest     BLOB NOT NULL,
    tenant     TEXT NOT NULL,
    scope      TEXT NOT NULL,
    user_id    TEXT,
    actors     TEXT NOT NULL, -- a JSON array
    name       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER
);

CREATE TABLE console_sessions (
    digest     BLOB PRIMARY KEY,
    key_id     TEXT NOT NULL REFERENCES api_keys ON DELETE CASCADE,
    expires_at INTEGER NOT NULL
);

CREATE TABLE tenant_limits (
    tenant        TEXT PRIMARY KEY,
    rate          REAL,
    burst         INTEGER,
    request_bytes INTEGER
);

CREATE TABLE audit (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    time     INTEGER NOT NULL,
    tenant   TEXT NOT NULL,
    actor    TEXT NOT NULL,
    scope    TEXT NOT NULL,
    via      TEXT NOT NULL,
    action   TEXT NOT NULL,
    user_id  TEXT,
    target   TEXT NOT NULL,
    event_id TEXT,
    outcome  TEXT NOT NULL
);
CREATE INDEX audit_tenant ON audit (tenant, id);
CREATE INDEX audit_user ON audit (tenant, user_id, id) WHERE user_id IS NOT NULL;
CREATE INDEX audit_time ON audit (time);
