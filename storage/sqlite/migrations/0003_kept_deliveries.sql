CREATE TABLE kept_deliveries (
    place      INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant     TEXT    NOT NULL,
    id         TEXT    NOT NULL,
    line       TEXT    NOT NULL,
    people     TEXT    NOT NULL, -- a JSON array
    made_at    INTEGER NOT NULL,
    kept_at    INTEGER NOT NULL,
    body       BLOB    NOT NULL,
    is_request INTEGER NOT NULL,
    attempts   INTEGER NOT NULL,
    status     TEXT,
    tried_at   INTEGER,
    due_at     INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    is_aside   INTEGER NOT NULL,
    UNIQUE (tenant, id)
);
CREATE INDEX kept_deliveries_line ON kept_deliveries (line, is_aside, place);
CREATE INDEX kept_deliveries_urged ON kept_deliveries (line) WHERE due_at = 0;
CREATE INDEX kept_deliveries_tenant ON kept_deliveries (tenant, place);
CREATE INDEX kept_deliveries_age ON kept_deliveries (kept_at);

CREATE TABLE delivery_lines (
    line       TEXT PRIMARY KEY,
    due_at     INTEGER NOT NULL,
    is_refused INTEGER NOT NULL,
    version    INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX delivery_lines_due ON delivery_lines (is_refused, due_at);

CREATE TABLE webhook_sender (
    only_row     INTEGER PRIMARY KEY CHECK (only_row = 1),
    holder       TEXT    NOT NULL DEFAULT '',
    free_at      INTEGER NOT NULL DEFAULT 0,
    paused_until INTEGER NOT NULL DEFAULT 0
);
