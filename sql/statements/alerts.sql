-- name: take_turn
-- No row back means that it is too soon, or that the database is another environment's.
UPDATE inbox.alert_turn SET taken_at = now()
WHERE now() NOT BETWEEN taken_at - make_interval(secs => $1) AND taken_at + make_interval(secs => $1)
  AND (SELECT environment FROM inbox.installation) = $2
RETURNING true;

-- name: sample_requests
-- Notes the totals $1, and returns the oldest of the last $2 seconds.
WITH noted AS (
    INSERT INTO inbox.request_samples (counts)
    SELECT $1::text::jsonb
    WHERE NOT EXISTS (SELECT FROM inbox.request_samples WHERE at > now() - interval '1 minute')
    ON CONFLICT DO NOTHING
), forgotten AS (
    DELETE FROM inbox.request_samples WHERE at < now() - make_interval(secs => $2)
)
SELECT coalesce((
    SELECT counts::text FROM inbox.request_samples WHERE at >= now() - make_interval(secs => $2)
    ORDER BY at LIMIT 1
), $1);

-- name: note_conditions
-- $1 to $5 are all that hold now. An incident ends once it has not been seen for $6 seconds.
WITH given AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::float8[])
        AS given (alert, subject, summary, fix, hold)
), seen AS (
    INSERT INTO inbox.incidents AS i (alert, subject, summary, fix, firing)
    SELECT alert, subject, summary, fix, hold = 0 FROM given ORDER BY alert, subject
    ON CONFLICT (alert, subject) WHERE resolved_at IS NULL DO UPDATE
    SET seen_at = now(),
        firing = i.firing OR now() - i.started_at >= (
            SELECT make_interval(secs => hold) FROM given
            WHERE (alert, subject) = (i.alert, i.subject)
        )
), blips AS (
    DELETE FROM inbox.incidents
    WHERE NOT firing AND (alert, subject) NOT IN (SELECT alert, subject FROM given)
)
UPDATE inbox.incidents SET resolved_at = now()
WHERE firing AND resolved_at IS NULL AND seen_at <= now() - make_interval(secs => $6)
  AND (alert, subject) NOT IN (SELECT alert, subject FROM given);

-- name: untold
SELECT id, alert, subject, summary, fix, started_at, resolved_at, told FROM inbox.incidents
WHERE firing AND (NOT told OR resolved_at IS NOT NULL)
ORDER BY started_at, alert, subject;

-- name: note_told
WITH ended AS (DELETE FROM inbox.incidents WHERE id = ANY ($2::uuid[]))
UPDATE inbox.incidents SET told = true WHERE id = ANY ($1::uuid[]);

-- name: trouble_apart_from_alerts
-- Of destination $1's effects that are not from source $2: whether one is dead, and for how long the
-- oldest has been due. The ORDER BYs hold each look to its index.
SELECT (
           SELECT event FROM inbox.owed_effects
           WHERE destination = $1 AND status <> 'pending' AND status <= 'dead'
             AND source <> $2
           ORDER BY status, event LIMIT 1
       ) IS NOT NULL,
       coalesce(date_part('epoch', now() - min((
           SELECT due_at FROM inbox.owed_effects
           WHERE destination = $1 AND background = in_background AND due_at <= now() AND source <> $2
           ORDER BY due_at LIMIT 1
       ))), 0)
FROM (VALUES (false), (true)) AS queue (in_background);

-- name: differing_duplicates
-- Of the last $1 seconds and not yet promoted, by source, among the latest thousand.
SELECT (SELECT source FROM inbox.events WHERE id = latest.event) AS source, count(*)
FROM (
    SELECT event, promoted_to FROM inbox.duplicates
    WHERE differs AND content_differs AND id > inbox.id_at(now() - make_interval(secs => $1))
    ORDER BY id DESC LIMIT 1000
) AS latest
WHERE promoted_to IS NULL
GROUP BY 1;

-- name: worker_is_alive
SELECT EXISTS (SELECT FROM inbox.live_processes WHERE role = 'worker');
