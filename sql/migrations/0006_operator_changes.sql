-- Replay, discard, expiry, retention and erasure. Each is one statement, so that no client holds a
-- lock between round trips.

-- Keeps a payload from being removed just as a replay makes it owed again.
CREATE FUNCTION inbox.lock_payloads() RETURNS void
LANGUAGE sql VOLATILE
RETURN pg_advisory_xact_lock(hashtext('inbox.payloads'));

CREATE FUNCTION inbox.has_payload(e inbox.events) RETURNS boolean
LANGUAGE sql STABLE
RETURN e.erased_at IS NULL AND EXISTS (SELECT FROM inbox.payloads WHERE id = e.payload);

-- Settles those of `events` that have one of `statuses`, and returns how many. Needs the lock.
CREATE FUNCTION inbox.settle_unsent(target text, events bigint[], statuses text[], verdict text)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    settled integer;
BEGIN
    WITH gone AS (
        DELETE FROM inbox.owed_effects
        WHERE destination = target AND event = ANY (events) AND status = ANY (statuses)
        RETURNING *
    ), hinted AS (
        INSERT INTO inbox.order_hints SELECT target, order_key FROM gone WHERE holds_key
    ), counted AS (
        INSERT INTO inbox.tallies (count, outcome, name)
        SELECT count(*), 'cleared', target FROM gone WHERE status = 'dead' HAVING count(*) > 0
    )
    INSERT INTO inbox.settled_effects (
        event, settled_at, attempts, replays, idempotency_key, destination, status, order_key, version
    )
    SELECT event, now(), attempts, replays, idempotency_key, target, verdict, order_key, version
    FROM gone;
    GET DIAGNOSTICS settled = ROW_COUNT;
    INSERT INTO inbox.tallies (count, outcome, name) SELECT settled, verdict, target WHERE settled > 0;
    RETURN settled;
END $$;

-- Makes those of `chosen` that still have `wanted_status` pending, and returns how many.
-- `routed` lists the events that were routed afresh, with what came of it. Needs both locks.
CREATE FUNCTION inbox.requeue(
    target text, chosen bigint[], wanted_status text, new_key boolean, in_background boolean,
    routed bigint[], keys uuid[], order_keys text[], versions numeric[], errors text[]
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    batch bigint := nextval('inbox.serials');
    requeued integer;
    still_dead integer;
BEGIN
    chosen := ARRAY(
        SELECT id FROM inbox.events e WHERE id = ANY (chosen) AND inbox.has_payload(e) ORDER BY id
    );
    WITH was_owed AS (
        DELETE FROM inbox.owed_effects
        WHERE destination = target AND event = ANY (chosen) AND status = wanted_status
        RETURNING event, attempts, replays + 1 AS replays, idempotency_key, order_key, version,
                  position, holds_key
    ), was_settled AS (
        DELETE FROM inbox.settled_effects
        WHERE destination = target AND event = ANY (chosen) AND status = wanted_status
        RETURNING event, attempts, replays + 1, idempotency_key, order_key, version, NULL::bigint,
                  false
    ), was_missing AS (
        UPDATE inbox.events SET destinations = destinations || target
        WHERE wanted_status = 'missing' AND id = ANY (chosen) AND target <> ALL (destinations)
        RETURNING id, 0, 0, keys[array_position(routed, id)], NULL::text COLLATE "C", NULL::numeric,
                  NULL::bigint, false
    ), placed AS (
        SELECT old.event, attempts, replays, idempotency_key, position, old.order_key AS old_key,
               errors[n] AS error, now_has.*,
               holds_key AND old.order_key IS NOT DISTINCT FROM now_has.order_key AS holds_key
        FROM (TABLE was_owed UNION ALL TABLE was_settled UNION ALL TABLE was_missing) AS old,
             array_position(routed, old.event) AS n,
             LATERAL (
                 SELECT CASE WHEN n IS NULL THEN old.order_key ELSE order_keys[n] END,
                        CASE WHEN n IS NULL THEN old.version ELSE versions[n] END
             ) AS now_has (order_key, version)
    ), hinted AS (
        INSERT INTO inbox.order_hints
        SELECT DISTINCT target, key FROM placed, unnest(ARRAY[old_key, order_key]) AS key
        WHERE key IS NOT NULL
    ), forgotten AS (
        DELETE FROM inbox.steps WHERE new_key AND event = ANY (chosen)
            AND idempotency_key IN (SELECT idempotency_key FROM placed)
    ), inserted AS (
        INSERT INTO inbox.owed_effects (
            event, queued_at, due_at, position, attempts, replays, idempotency_key, background,
            holds_key, misrouted, destination, source, status, order_key, version, last_error
        )
        SELECT event, now(),
               CASE WHEN error IS NULL AND (order_key IS NULL OR holds_key) THEN now() END,
               CASE WHEN order_key IS NOT NULL
                    THEN coalesce(position, (batch << 20) + array_position(chosen, event)) END,
               attempts, replays, CASE WHEN new_key THEN gen_random_uuid() ELSE idempotency_key END,
               in_background, holds_key, error IS NOT NULL, target,
               (SELECT source FROM inbox.events WHERE id = event),
               CASE WHEN error IS NULL THEN 'pending' ELSE 'dead' END, order_key, version, error
        FROM placed
        RETURNING misrouted
    )
    SELECT count(*), count(*) FILTER (WHERE misrouted) INTO requeued, still_dead FROM inserted;
    INSERT INTO inbox.tallies (count, outcome, name)
    SELECT count, outcome, target
    FROM (VALUES
        (still_dead, 'dead'),
        (requeued, CASE WHEN wanted_status = 'dead' THEN 'cleared'
                        WHEN wanted_status NOT IN ('pending', 'retrying') THEN 'queued' END)
    ) AS seen (count, outcome)
    WHERE count > 0 AND outcome IS NOT NULL;
    RETURN requeued;
END $$;

-- An error less its details, which differ from one event to the next and may quote it.
CREATE FUNCTION inbox.error_kind(error text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN split_part(error, ': ', 1);

-- Looks at the next 1,000 effects that have the status, or for `missing` the next events, and sorts
-- those that pass the filters. `reached` is null at the end.
CREATE FUNCTION inbox.job_candidates(
    target text, wanted_status text, after bigint, last_id bigint, sources text[],
    wanted_id text, type_pattern text, since timestamptz, until timestamptz, wanted_error text,
    needs_payload boolean,
    OUT reached bigint, OUT ready bigint[], OUT to_route bigint[], OUT running integer,
    OUT without_payload integer
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off
AS $$
DECLARE
    looked bigint[];
    in_flight bigint[] := '{}';
BEGIN
    IF wanted_status = 'missing' THEN
        looked := ARRAY(
            SELECT id FROM inbox.events WHERE id > after AND id <= last_id ORDER BY id LIMIT 1000
        );
    ELSIF wanted_status IN ('succeeded', 'skipped', 'discarded') THEN
        looked := ARRAY(
            SELECT event FROM inbox.settled_effects
            WHERE destination = target AND status = wanted_status
              AND event > after AND event <= last_id
            ORDER BY event LIMIT 1000
        );
    ELSE
        looked := ARRAY(
            SELECT event FROM inbox.owed_effects
            WHERE destination = target AND status = wanted_status
              AND event > after AND event <= last_id
            ORDER BY event LIMIT 1000
        );
    END IF;
    reached := looked[1000];
    IF reached IS NULL THEN
        in_flight := ARRAY(
            SELECT event FROM inbox.owed_effects
            WHERE destination = target AND status = 'running' AND due_at > now()
        );
    END IF;

    SELECT coalesce(array_agg(id) FILTER (WHERE idle AND usable AND NOT misrouted), '{}'),
           coalesce(array_agg(id) FILTER (WHERE idle AND usable AND misrouted), '{}'),
           count(*) FILTER (WHERE NOT idle), count(*) FILTER (WHERE idle AND NOT usable)
    INTO ready, to_route, running, without_payload
    FROM (
        SELECT id, id <> ALL (in_flight) AS idle, NOT needs_payload OR inbox.has_payload(e) AS usable,
               needs_payload AND (wanted_status = 'missing' OR wanted_status = 'dead' AND (
                   SELECT misrouted FROM inbox.owed_effects WHERE destination = target AND event = id
               )) AS misrouted
        FROM inbox.events e
        WHERE id = ANY (looked || in_flight)
          AND (sources IS NULL OR source = ANY (sources))
          AND (wanted_id IS NULL OR event_id || '' = wanted_id)
          AND (type_pattern IS NULL OR event_type LIKE type_pattern)
          AND (since IS NULL OR received_at >= since) AND (until IS NULL OR received_at < until)
          AND (wanted_status <> 'missing' OR target <> ALL (destinations))
          AND (wanted_error IS NULL OR wanted_error = (
              SELECT inbox.error_kind(last_error) FROM inbox.owed_effects
              WHERE destination = target AND event = id
          ))
        OFFSET 0
    ) AS passed;
END $$;

-- Applies one batch of a job and moves its cursor, unless another process got there first.
CREATE FUNCTION inbox.advance_job(
    job_id bigint, target text, from_event bigint, to_event bigint, events bigint[],
    unwanted bigint[],
    routed bigint[], keys uuid[], order_keys text[], versions numeric[], errors text[]
) RETURNS SETOF inbox.jobs LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    job inbox.jobs;
    wanted_status text;
BEGIN
    SELECT * INTO job FROM inbox.jobs WHERE id = job_id FOR UPDATE;
    IF job.status = 'running' AND job.destinations[1] = target AND job.after = from_event THEN
        wanted_status := job.selection ->> 'status';
        PERFORM inbox.lock_payloads();
        PERFORM inbox.lock_destination(target);
        IF job.kind = 'discard' THEN
            job.done := job.done + inbox.settle_unsent(
                target, events, ARRAY[wanted_status], 'discarded'
            );
        ELSE
            job.done := job.done
                + inbox.settle_unsent(target, unwanted, ARRAY[wanted_status], 'skipped')
                + inbox.requeue(
                    target, events, wanted_status, (job.selection -> 'new_key')::boolean,
                    job.matched > 100, routed, keys, order_keys, versions, errors
                );
        END IF;
        IF to_event IS NULL THEN
            job.destinations := job.destinations[2:];
        END IF;
        UPDATE inbox.jobs
        SET done = job.done, destinations = job.destinations,
            after = coalesce(to_event, first_id),
            status = CASE WHEN job.destinations = '{}' THEN 'finished' ELSE 'running' END,
            finished_at = CASE WHEN job.destinations = '{}' THEN now() END
        WHERE id = job_id
        RETURNING * INTO job;
    END IF;
    RETURN NEXT job;
END $$;

CREATE FUNCTION inbox.set_paused(target text, wanted boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM inbox.lock_destination(target);
    INSERT INTO inbox.destinations (name, paused) VALUES (target, wanted)
    ON CONFLICT (name) DO UPDATE SET paused = wanted;
END $$;

-- Makes this database `new_environment`'s, with every destination that it has heard of paused.
CREATE FUNCTION inbox.adopt(new_environment text, configured text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    names text[] := ARRAY(
        SELECT unnest(configured) COLLATE "C"
        UNION SELECT name FROM inbox.destinations
        UNION SELECT destination FROM inbox.owed_effects
        ORDER BY 1
    );
BEGIN
    PERFORM inbox.lock_payloads();
    PERFORM inbox.set_paused(name, true) FROM unnest(names) AS name;
    -- Their workers stayed with the original, and a running effect could not be discarded.
    UPDATE inbox.owed_effects
    SET status = 'retrying', lease = NULL, last_error = 'interrupted: the database was adopted'
    WHERE status = 'running';
    INSERT INTO inbox.installation (environment) VALUES (new_environment)
    ON CONFLICT (only_row) DO UPDATE SET environment = new_environment;
    RETURN names;
END $$;

-- Returns how many waiting effects it made dead.
CREATE FUNCTION inbox.expire_effects(target text, lifetime interval, reason text) RETURNS integer
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    overdue bigint[] := ARRAY(
        SELECT event FROM inbox.owed_effects
        WHERE destination = target AND event < inbox.id_at(now() - lifetime)
          AND queued_at < now() - lifetime AND status IN ('pending', 'retrying')
        LIMIT 2000
    );
    expired integer;
BEGIN
    IF overdue = '{}' THEN
        RETURN 0;
    END IF;
    PERFORM inbox.lock_destination(target);
    UPDATE inbox.owed_effects SET status = 'dead', due_at = NULL, last_error = reason
    WHERE destination = target AND event = ANY (overdue)
      AND queued_at < now() - lifetime AND status IN ('pending', 'retrying');
    GET DIAGNOSTICS expired = ROW_COUNT;
    INSERT INTO inbox.tallies (count, outcome, name) SELECT expired, 'dead', target WHERE expired > 0;
    RETURN expired;
END $$;

CREATE FUNCTION inbox.is_owed(e inbox.events) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM inbox.owed_effects WHERE destination = ANY (e.destinations) AND event = e.id
);

-- Both pruners look at one batch of ids above `after`, and return where the next starts, or null.

CREATE FUNCTION inbox.prune_payloads(after bigint, keep_for interval) RETURNS bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    old bigint[] := ARRAY(
        SELECT id FROM inbox.payloads WHERE id > after AND id < inbox.id_at(now() - keep_for)
        ORDER BY id LIMIT 1000
    );
    -- Whole milliseconds, which hold all the events of these payloads.
    low bigint := old[1] & ~4194303;
    high bigint := old[cardinality(old)] | 4194303;
    owed bigint[];
BEGIN
    IF old = '{}' THEN
        RETURN NULL;
    END IF;
    PERFORM inbox.lock_payloads();
    owed := ARRAY(
        SELECT payload FROM inbox.events e WHERE id BETWEEN low AND high AND inbox.is_owed(e)
    );
    DELETE FROM inbox.payloads
    WHERE id BETWEEN low AND high AND id NOT IN (SELECT unnest(owed));
    DELETE FROM inbox.steps s
    WHERE event BETWEEN low AND high
      AND (SELECT payload FROM inbox.events WHERE id = s.event) NOT IN (SELECT unnest(owed));
    RETURN high;
END $$;

CREATE FUNCTION inbox.prune_events(after bigint, keep_for interval) RETURNS bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off
AS $$
DECLARE
    old bigint[] := ARRAY(
        SELECT id FROM inbox.events WHERE id > after AND id < inbox.id_at(now() - keep_for)
        ORDER BY id LIMIT 1000
    );
    gone bigint[];
    targets text[];
BEGIN
    IF old = '{}' THEN
        RETURN NULL;
    END IF;
    PERFORM inbox.lock_payloads();
    gone := ARRAY(SELECT id FROM inbox.events e WHERE id = ANY (old) AND NOT inbox.is_owed(e));
    targets := ARRAY(SELECT DISTINCT unnest(destinations) FROM inbox.events WHERE id = ANY (gone));
    PERFORM inbox.forget_versions(gone, targets);
    DELETE FROM inbox.settled_effects WHERE destination = ANY (targets) AND event = ANY (gone);
    DELETE FROM inbox.attempts WHERE event = ANY (gone);
    DELETE FROM inbox.steps WHERE event = ANY (gone);
    DELETE FROM inbox.indexed_values WHERE event = ANY (gone);
    DELETE FROM inbox.duplicates WHERE event = ANY (gone);
    DELETE FROM inbox.events WHERE id = ANY (gone);
    RETURN old[cardinality(old)];
END $$;

-- Removes the marks of the newest delivered version that these events set.
CREATE FUNCTION inbox.forget_versions(events bigint[], targets text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM inbox.delivered_versions WHERE ctid = ANY (ARRAY(
        SELECT (
            SELECT v.ctid FROM inbox.delivered_versions v
            WHERE v.destination = f.destination AND v.order_key = f.order_key AND v.event = f.event
              AND v.source = (SELECT source FROM inbox.events WHERE id = f.event)
            -- A worker that is raising the mark keeps it.
            FOR UPDATE SKIP LOCKED
        )
        FROM inbox.settled_effects f
        WHERE destination = ANY (targets) AND event = ANY (events) AND version IS NOT NULL
    ));
END $$;

-- Removes the content of `targets` and keeps their ids. Events that shared a request with one lose
-- those bytes too. Owed effects of either are discarded if `force`; if not, they stop the erasure.
CREATE FUNCTION inbox.erase(
    targets bigint[], force boolean, dry_run boolean,
    OUT erased boolean, OUT owed integer, OUT neighbours bigint[]
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    requests bigint[];
    names text[];
    name text;
BEGIN
    PERFORM inbox.lock_payloads();
    requests := ARRAY(
        SELECT id FROM inbox.payloads
        WHERE id = ANY (ARRAY(SELECT payload FROM inbox.receipts WHERE event = ANY (targets)))
    );
    neighbours := ARRAY(
        SELECT e.id
        FROM unnest(requests) AS request, LATERAL (
            SELECT id FROM inbox.events
            WHERE id BETWEEN request & ~4194303 AND request | 4194303 AND payload = request
            OFFSET 0
        ) AS e
        EXCEPT SELECT unnest(targets)
    );
    names := ARRAY(
        SELECT DISTINCT unnest(destinations) FROM inbox.events
        WHERE id = ANY (targets || neighbours) ORDER BY 1
    );
    SELECT count(*) INTO owed FROM inbox.owed_effects
    WHERE destination = ANY (names) AND event = ANY (targets || neighbours);
    erased := NOT dry_run AND (force OR owed = 0);
    IF NOT erased THEN
        RETURN;
    END IF;

    IF owed > 0 THEN
        FOREACH name IN ARRAY names LOOP
            PERFORM inbox.lock_destination(name);
            PERFORM inbox.settle_unsent(
                name, targets || neighbours, '{pending,running,retrying,dead}', 'discarded'
            );
        END LOOP;
    END IF;
    PERFORM inbox.forget_versions(targets, names);
    DELETE FROM inbox.payloads WHERE id = ANY (requests);
    DELETE FROM inbox.steps WHERE event = ANY (targets);
    DELETE FROM inbox.indexed_values WHERE event = ANY (targets);
    UPDATE inbox.attempts SET reply = NULL, error = CASE WHEN error IS NOT NULL THEN 'erased' END
    WHERE event = ANY (targets);
    UPDATE inbox.settled_effects SET order_key = NULL, version = NULL
    WHERE destination = ANY (names) AND event = ANY (targets) AND order_key IS NOT NULL;
    UPDATE inbox.events SET digest = NULL, erased_at = coalesce(erased_at, now())
    WHERE id = ANY (targets);
END $$;
