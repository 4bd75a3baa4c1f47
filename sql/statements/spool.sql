-- These statements are SQLite's.

-- name: open
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS requests (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    environment TEXT NOT NULL,
    source TEXT NOT NULL,
    arrived_at REAL NOT NULL,
    size INTEGER NOT NULL,
    facts BLOB NOT NULL,
    -- As in Postgres's `payloads`.
    head BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS usage AS SELECT 0 AS requests, 0 AS bytes;
CREATE TRIGGER IF NOT EXISTS usage_grows AFTER INSERT ON requests BEGIN
    UPDATE usage SET requests = requests + 1,
        bytes = bytes + length(NEW.facts) + length(NEW.head) + length(NEW.body);
END;
CREATE TRIGGER IF NOT EXISTS usage_shrinks AFTER DELETE ON requests BEGIN
    UPDATE usage SET requests = requests - 1,
        bytes = bytes - length(OLD.facts) - length(OLD.head) - length(OLD.body);
END;
-- Also proves at start-up that the file can be written.
PRAGMA user_version = 1;
COMMIT;

-- name: begin
BEGIN IMMEDIATE;

-- name: usage
SELECT requests, bytes FROM usage;

-- name: keep
INSERT INTO requests (environment, source, arrived_at, size, facts, head, body)
VALUES (?, ?, ?, ?, ?, ?, ?);

-- name: oldest
SELECT number, source, arrived_at, size, facts, head, body FROM requests
WHERE environment = ? AND source IN (SELECT value FROM json_each(?))
ORDER BY number;

-- name: remove
DELETE FROM requests WHERE number IN (SELECT value FROM json_each(?));

-- name: shrink
PRAGMA incremental_vacuum;
PRAGMA wal_checkpoint(TRUNCATE);
