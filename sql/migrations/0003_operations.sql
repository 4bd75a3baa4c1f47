-- What operators look at, and what they have asked for.

-- A copy of this database, run under another environment's name, delivers nothing.
CREATE TABLE inbox.installation (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT only_one_row CHECK (only_row),
    environment text NOT NULL
);

-- Counts, written in the transaction that they count. Appending keeps writers from queueing on a
-- hot row; each process folds these rows into `rolled_totals` and `rolled_timeline`.
CREATE TABLE inbox.tallies (
    at timestamptz NOT NULL DEFAULT now(),
    count bigint NOT NULL,
    -- Of a source: accepted, duplicate, rejected, dropped (rejected and not kept).
    -- Of a destination: failed (attempts); queued, succeeded, skipped, dead, discarded (effects);
    -- cleared (dead effects that were replayed or discarded).
    outcome text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    secret_id text COLLATE "C" NOT NULL DEFAULT '',
    -- Seconds by which the signed time trailed the arrival, on average.
    skew real
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE TABLE inbox.rolled_totals (
    last_at timestamptz NOT NULL,
    count bigint NOT NULL,
    outcome text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    secret_id text COLLATE "C" NOT NULL,
    last_skew real,
    PRIMARY KEY (name, outcome, secret_id)
) WITH (fillfactor = 50);

CREATE TABLE inbox.rolled_timeline (
    minute timestamptz NOT NULL,
    count bigint NOT NULL,
    outcome text COLLATE "C" NOT NULL,
    PRIMARY KEY (minute, outcome)
) WITH (fillfactor = 70);

-- Since installation, whatever retention has removed.
CREATE VIEW inbox.totals AS
SELECT name, outcome, secret_id, sum(count)::bigint AS count, max(last_at) AS last_at,
       (max(ARRAY[date_part('epoch', last_at), last_skew]) FILTER (WHERE last_skew IS NOT NULL))[2]
           AS last_skew
FROM (
    SELECT name, outcome, secret_id, count, last_at, last_skew FROM inbox.rolled_totals
    UNION ALL
    SELECT name, outcome, secret_id, count, at, skew FROM inbox.tallies
) AS counted
GROUP BY name, outcome, secret_id;

CREATE VIEW inbox.timeline AS
SELECT minute, outcome, sum(count)::bigint AS count
FROM (
    SELECT minute, outcome, count FROM inbox.rolled_timeline
    UNION ALL
    SELECT date_trunc('minute', at), outcome, count FROM inbox.tallies
) AS counted
GROUP BY minute, outcome;

-- Heartbeats.
CREATE TABLE inbox.processes (
    id uuid PRIMARY KEY,
    role text NOT NULL CONSTRAINT known_role CHECK (role IN ('gateway', 'worker')),
    host text NOT NULL,
    pid integer NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    environment text NOT NULL,
    config_version text NOT NULL,
    -- Why the latest edit was refused.
    config_error text,
    -- Seconds by which its clock is ahead of Postgres's.
    clock_offset double precision NOT NULL,
    destinations text[] COLLATE "C" NOT NULL,
    spooled integer NOT NULL,
    spooled_bytes bigint NOT NULL
) WITH (fillfactor = 50);

CREATE VIEW inbox.live_processes AS
SELECT * FROM inbox.processes WHERE seen_at > now() - interval '15 seconds';

CREATE TABLE inbox.audit (
    id bigint PRIMARY KEY DEFAULT inbox.new_id(now()),
    at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    action text NOT NULL,
    details jsonb NOT NULL
);

-- The secrets that processes have been configured with, for the audit log. Never their values.
CREATE TABLE inbox.known_secrets (
    source text COLLATE "C" NOT NULL,
    secret_id text COLLATE "C" NOT NULL,
    -- A salted, deliberately short hash: enough to notice a new value under an old id.
    fingerprint bytea NOT NULL,
    expired boolean NOT NULL,
    PRIMARY KEY (source, secret_id)
);

-- Replays and discards, which advance in batches and survive restarts.
CREATE TABLE inbox.jobs (
    id bigint PRIMARY KEY DEFAULT inbox.new_id(now()),
    kind text NOT NULL CONSTRAINT known_kind CHECK (kind IN ('replay', 'discard')),
    status text NOT NULL DEFAULT 'running'
        CONSTRAINT known_status CHECK (status IN ('running', 'finished', 'cancelled')),
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    actor text NOT NULL,
    selection jsonb NOT NULL,
    matched bigint NOT NULL,
    done bigint NOT NULL DEFAULT 0,
    -- The destinations still to go through, and the last event looked at in the first of them.
    destinations text[] COLLATE "C" NOT NULL,
    after bigint NOT NULL,
    -- Event ids after which each destination starts and before which it ends.
    first_id bigint NOT NULL,
    last_id bigint NOT NULL
);

CREATE INDEX jobs_running ON inbox.jobs (id) WHERE status = 'running';

CREATE TABLE inbox.quarantine (
    id bigint PRIMARY KEY,
    received_at timestamptz NOT NULL,
    -- The gateway's clock on arrival, which the verdict depended on.
    judged_at double precision NOT NULL,
    signed_at timestamptz,
    -- Stands in for the id of an event that has none.
    minted_id uuid NOT NULL,
    size integer NOT NULL,
    -- What it takes of its source's budget.
    cost integer NOT NULL,
    -- Signed with a live secret, but outside the window.
    authentic boolean NOT NULL,
    source text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    client text,
    -- As in `payloads`, with salted hashes in place of tokens.
    head bytea NOT NULL,
    body bytea NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE inbox.quarantine ALTER head SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;

-- Lists, recovery, and eviction from each budget.
CREATE INDEX quarantine_by_source ON inbox.quarantine (source, authentic, id);

CREATE TABLE inbox.quarantine_usage (
    source text COLLATE "C" NOT NULL,
    authentic boolean NOT NULL,
    requests bigint NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (source, authentic)
) WITH (fillfactor = 50);

CREATE FUNCTION inbox.keep_quarantine_usage() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    sign integer := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    INSERT INTO inbox.quarantine_usage AS u
    SELECT source, authentic, sign * count(*), sign * sum(cost)
    FROM changed GROUP BY source, authentic ORDER BY source, authentic
    ON CONFLICT (source, authentic) DO UPDATE
    SET requests = u.requests + excluded.requests, bytes = u.bytes + excluded.bytes;
    RETURN NULL;
END $$;

CREATE TRIGGER usage_grows AFTER INSERT ON inbox.quarantine REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION inbox.keep_quarantine_usage();
CREATE TRIGGER usage_shrinks AFTER DELETE ON inbox.quarantine REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION inbox.keep_quarantine_usage();

-- Pruning of the entries that senders cause.
CREATE INDEX audit_handshakes ON inbox.audit (id) WHERE action = 'handshake';
