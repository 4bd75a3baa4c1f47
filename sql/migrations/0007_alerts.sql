-- What the built-in source `inbox-alerts` and `doctor` have to remember.

-- Processes take turns to look for trouble, so the cost does not grow with their number.
CREATE TABLE inbox.alert_turn (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT only_one_turn CHECK (only_row),
    taken_at timestamptz NOT NULL
) WITH (fillfactor = 50);

INSERT INTO inbox.alert_turn (taken_at) VALUES ('-infinity');

-- Each source's totals, about once a minute: {source: [requests, rejected]}. Rates come of these.
CREATE TABLE inbox.request_samples (
    at timestamptz PRIMARY KEY DEFAULT now(),
    counts jsonb NOT NULL
);

INSERT INTO inbox.request_samples (counts) VALUES ('{}');

-- An incident's events are made from its row alone, so whoever records them, and however often,
-- they have the same ids and bytes. The row goes once its end has been recorded.
CREATE TABLE inbox.incidents (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    resolved_at timestamptz,
    -- It has lasted long enough to be told.
    firing boolean NOT NULL,
    told boolean NOT NULL DEFAULT false,
    alert text NOT NULL,
    subject text NOT NULL,
    summary text NOT NULL,
    fix text NOT NULL,
    CONSTRAINT told_only_if_firing CHECK (firing OR NOT told)
) WITH (fillfactor = 50);

CREATE UNIQUE INDEX one_open_incident ON inbox.incidents (alert, subject) WHERE resolved_at IS NULL;

-- When a process first had each destination. A later event that lacks it was missed in a rollout.
CREATE TABLE inbox.known_destinations (
    name text COLLATE "C" PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION inbox.note_destinations() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.destinations IS DISTINCT FROM OLD.destinations THEN
        INSERT INTO inbox.known_destinations (name)
        SELECT unnest(NEW.destinations) ORDER BY 1
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER destinations_become_known AFTER INSERT OR UPDATE ON inbox.processes
    FOR EACH ROW EXECUTE FUNCTION inbox.note_destinations();
