-- An effect lives in `owed_effects` until it is settled, then in `settled_effects`. So the table
-- that churns stays as small as the backlog, however long the history grows.

CREATE TABLE inbox.owed_effects (
    event bigint NOT NULL,
    -- When it arrived or was last replayed: `expire_after` counts from here.
    queued_at timestamptz NOT NULL,
    -- When it can be claimed; while running, when its lease ends. Null if dead or behind its key.
    due_at timestamptz,
    -- The claim's fencing token.
    lease bigint,
    claimed_at timestamptz,
    -- The first attempt since it was queued, on the destination's clock, which stops during pauses.
    budget_from timestamptz,
    -- Commit, then arrival.
    position bigint,
    attempts integer NOT NULL DEFAULT 0,
    -- The attempts that count against the retry budget.
    failures integer NOT NULL DEFAULT 0,
    replays integer NOT NULL DEFAULT 0,
    idempotency_key uuid NOT NULL,
    -- Part of a bulk replay, so live effects go first.
    background boolean NOT NULL DEFAULT false,
    holds_key boolean NOT NULL DEFAULT false,
    -- An expression failed on arrival, so a replay must route it again.
    misrouted boolean NOT NULL DEFAULT false,
    destination text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    order_key text COLLATE "C",
    version numeric,
    last_error text,
    PRIMARY KEY (destination, event),
    CONSTRAINT unsettled CHECK (status IN ('pending', 'running', 'retrying', 'dead')),
    CONSTRAINT leased_only_while_running CHECK ((status = 'running') = (lease IS NOT NULL)),
    CONSTRAINT due_unless_dead_or_behind_its_key
        CHECK ((due_at IS NOT NULL) = (status <> 'dead' AND (order_key IS NULL OR holds_key)))
) WITH (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

-- Claims, lapsed leases included.
CREATE INDEX owed_by_due_time ON inbox.owed_effects (destination, background, due_at)
    WHERE due_at IS NOT NULL;
-- Lists of what is running or in trouble.
CREATE INDEX owed_by_status ON inbox.owed_effects (destination, status, event)
    WHERE status <> 'pending';
-- Search. It finds the few running effects by their status, which spares each claim an entry here.
CREATE INDEX owed_by_key ON inbox.owed_effects (idempotency_key) WHERE lease IS NULL;
CREATE UNIQUE INDEX one_holder_per_key ON inbox.owed_effects (destination, order_key)
    WHERE holds_key;
-- Who is next for a key: by arrival, and by version.
CREATE INDEX owed_by_position ON inbox.owed_effects (destination, order_key, position)
    WHERE position IS NOT NULL AND NOT holds_key;
CREATE INDEX owed_by_version ON inbox.owed_effects (destination, order_key, source, version, position)
    WHERE version IS NOT NULL AND NOT holds_key;

CREATE TABLE inbox.settled_effects (
    event bigint NOT NULL,
    settled_at timestamptz NOT NULL,
    attempts integer NOT NULL,
    replays integer NOT NULL,
    idempotency_key uuid NOT NULL,
    destination text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    order_key text COLLATE "C",
    version numeric,
    PRIMARY KEY (destination, event),
    CONSTRAINT settled CHECK (status IN ('succeeded', 'skipped', 'discarded'))
);

-- Search.
CREATE INDEX settled_by_key ON inbox.settled_effects (inbox.era(event), idempotency_key);
-- Lists of what was never delivered.
CREATE INDEX settled_undelivered ON inbox.settled_effects (destination, status, event)
    WHERE status <> 'succeeded';

CREATE VIEW inbox.effects AS
SELECT event, destination, status, idempotency_key, attempts, replays, order_key, version,
       holds_key, due_at, last_error, NULL::timestamptz AS settled_at
FROM inbox.owed_effects
UNION ALL
SELECT event, destination, status, idempotency_key, attempts, replays, order_key, version,
       false, NULL, NULL, settled_at
FROM inbox.settled_effects;

CREATE FUNCTION inbox.processing_status(statuses text[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN 'dead' = ANY (statuses) THEN 'dead'
            WHEN 'retrying' = ANY (statuses) THEN 'retrying'
            WHEN statuses && '{pending,running}' THEN 'pending'
            WHEN 'discarded' = ANY (statuses) THEN 'discarded'
            WHEN 'succeeded' = ANY (statuses) THEN 'succeeded'
            WHEN 'skipped' = ANY (statuses) THEN 'skipped'
            ELSE 'unrouted' END;

CREATE VIEW inbox.webhook_inbox AS
SELECT e.source, e.event_id, e.event_type, e.delivery_id, e.received_at, e.signature_verified_at,
       (
           SELECT inbox.processing_status(statuses) FROM (
               SELECT array_agg(f.status) AS statuses FROM inbox.effects f
               WHERE f.destination = ANY (e.destinations) AND f.event = e.id
           ) AS its_effects
       ) AS processing_status,
       e.destinations, e.erased_at, e.id
FROM inbox.events e;

CREATE TABLE inbox.attempts (
    event bigint NOT NULL,
    started_at timestamptz NOT NULL,
    number integer NOT NULL,
    -- Null if the worker was lost.
    duration_ms real,
    status_code smallint,
    destination text COLLATE "C" NOT NULL,
    -- Null if it succeeded.
    error text,
    -- The start of the reply's body, or a handler's traceback.
    reply bytea,
    PRIMARY KEY (event, destination, number)
);

-- What a handler's finished steps and transactions returned. Under a new key they run again.
CREATE TABLE inbox.steps (
    event bigint NOT NULL,
    idempotency_key uuid NOT NULL,
    name text COLLATE "C" NOT NULL,
    -- JSON, which `jsonb` would refuse if it held a NUL.
    result bytea NOT NULL,
    PRIMARY KEY (event, idempotency_key, name)
);

-- Ordering keys that may lack a holder. Whoever adds or removes an ordered effect leaves a hint,
-- and only a claim, under the destination's lock, picks holders. So a commit takes no lock.
CREATE TABLE inbox.order_hints (
    destination text COLLATE "C" NOT NULL,
    order_key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE INDEX order_hints_by_destination ON inbox.order_hints (destination);

CREATE TABLE inbox.delivered_versions (
    destination text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    order_key text COLLATE "C" NOT NULL,
    version numeric NOT NULL,
    -- The event that carried it, with which it is pruned.
    event bigint NOT NULL,
    PRIMARY KEY (destination, source, order_key)
);

-- Flow control. A destination that has no row yet is in the default state.
CREATE TABLE inbox.destinations (
    name text COLLATE "C" PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false,
    -- The distinct events that found it down since it last answered.
    down_events bigint[] NOT NULL DEFAULT '{}',
    breaker_opened_at timestamptz,
    next_probe_at timestamptz,
    probes integer NOT NULL DEFAULT 0,
    -- The concurrency allowed while it ramps back up.
    ramp integer,
    -- When the rate limit allows the next attempt.
    next_start_at timestamptz,
    stopped_since timestamptz,
    stopped_for interval NOT NULL DEFAULT '0'
);

CREATE FUNCTION inbox.keep_destination_clock() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.paused OR NEW.breaker_opened_at IS NOT NULL THEN
        NEW.stopped_since := coalesce(NEW.stopped_since, now());
    ELSIF NEW.stopped_since IS NOT NULL THEN
        -- In seconds: an interval's days vary in length with the time zone.
        NEW.stopped_for := NEW.stopped_for
            + make_interval(secs => date_part('epoch', now() - NEW.stopped_since));
        NEW.stopped_since := NULL;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER clock_stops_while_paused_or_down BEFORE INSERT OR UPDATE ON inbox.destinations
    FOR EACH ROW EXECUTE FUNCTION inbox.keep_destination_clock();

CREATE FUNCTION inbox.clock_of(state inbox.destinations) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN coalesce(state.stopped_since, now()) - state.stopped_for;

-- Each worker's share of a destination's concurrency.
CREATE TABLE inbox.slots (
    destination text COLLATE "C" NOT NULL,
    worker uuid NOT NULL,
    held integer NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (destination, worker)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- Whoever changes a destination's existing effects or state takes this first. Take it only within
-- a single statement, so that a frozen client cannot keep it.
CREATE FUNCTION inbox.lock_destination(name text) RETURNS void
LANGUAGE sql VOLATILE
RETURN pg_advisory_xact_lock(hashtext('inbox.destinations'), hashtext(name));
