-- What the webhook's receiver has not taken. Times are milliseconds since the epoch.
CREATE TABLE kept_deliveries (
    place      bigserial PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,    -- the output's
    line       text COLLATE "C" NOT NULL,
    people     text[]  NOT NULL,             -- whose erasure removes it
    made_at    bigint  NOT NULL,
    kept_at    bigint  NOT NULL,
    body       bytea   NOT NULL,             -- without shown values and approvers
    is_request boolean NOT NULL,             -- it lasts as long as its question
    attempts   integer NOT NULL,
    status     text,                         -- of the last attempt
    tried_at   bigint,
    due_at     bigint  NOT NULL,             -- 0 once an admin has asked for it
    not_before bigint  NOT NULL,             -- by the receiver's Retry-After
    is_aside   boolean NOT NULL,             -- it no longer holds up its line
    UNIQUE (tenant, id)
);
CREATE INDEX kept_deliveries_line ON kept_deliveries (line, is_aside, place);
CREATE INDEX kept_deliveries_urged ON kept_deliveries (line) WHERE due_at = 0;
CREATE INDEX kept_deliveries_tenant ON kept_deliveries (tenant, place);
CREATE INDEX kept_deliveries_age ON kept_deliveries (kept_at);

-- One user's kept deliveries of one type, and when they are next looked at.
CREATE TABLE delivery_lines (
    line       text COLLATE "C" PRIMARY KEY,
    due_at     bigint  NOT NULL,
    is_refused boolean NOT NULL,
    version    bigint  NOT NULL DEFAULT 0    -- raised by whoever wakes it
);
CREATE INDEX delivery_lines_due ON delivery_lines (is_refused, due_at);

-- Who sends kept deliveries until `free_at`, and until when the receiver wants none at all.
CREATE TABLE webhook_sender (
    only_row     boolean PRIMARY KEY CHECK (only_row),
    holder       text   NOT NULL DEFAULT '',
    free_at      bigint NOT NULL DEFAULT 0,
    paused_until bigint NOT NULL DEFAULT 0
);
