-- So that the outbox's age can be read while no worker is running.
ALTER TABLE outbox ADD committed_at timestamptz NOT NULL DEFAULT now();
