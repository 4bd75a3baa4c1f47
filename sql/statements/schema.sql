-- name: begin_migration
-- Migrators take turns. The one whose turn it is gives way rather than queue traffic behind it.
SELECT pg_advisory_xact_lock(hashtext('inbox.migrations'));
SET LOCAL lock_timeout = '1s';
DO $$ BEGIN
    -- IF NOT EXISTS would need the right to create schemas even where this one was made for us.
    IF to_regnamespace('inbox') IS NULL THEN
        CREATE SCHEMA inbox;
    END IF;
END $$;
CREATE TABLE IF NOT EXISTS inbox.migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: version
SELECT coalesce(max(version), 0) FROM inbox.migrations;

-- name: record_migration
INSERT INTO inbox.migrations (version) VALUES ($1);
