CREATE SCHEMA inbox;

CREATE TABLE inbox.webhook_inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source text NOT NULL,
    event_id text NOT NULL,
    event_type text,
    headers json NOT NULL,
    body bytea COMPRESSION lz4 NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    processing_status text NOT NULL DEFAULT 'pending',
    UNIQUE (source, event_id)
);

-- For the pgbench reference only.
CREATE TABLE inbox.jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event bigint NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON inbox.jobs (due_at);
