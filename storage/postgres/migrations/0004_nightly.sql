-- The latest night for which every user was put in the queue, or when the schedule first ran.
CREATE TABLE nightly_schedule (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    night    bigint  NOT NULL
);

-- The users whose jobs have still to run. A row is leased to a worker until `free_at`.
CREATE TABLE nightly_queue (
    tenant   text COLLATE "C" NOT NULL,
    user_id  text COLLATE "C" NOT NULL,
    night    bigint      NOT NULL,
    attempts integer     NOT NULL DEFAULT 0,
    free_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, user_id)
);
CREATE INDEX nightly_queue_free ON nightly_queue (free_at);

CREATE INDEX state_conversation_profile ON state (tenant, owner) WHERE kind = 'conversation_profile';
