-- All but the last three give leads: rows of up to $3 event ids each, newest first, from $1 up to
-- but not including $2. A condition written as a range, and then sorted by, leaves the planner no
-- index but the one meant.

-- name: recent
SELECT ARRAY(SELECT id FROM inbox.events WHERE id >= $1 AND id < $2 ORDER BY id DESC LIMIT $3);

-- name: in_streams
-- $7: only events whose effects are all settled can match, or at $8 if that is given.
SELECT ARRAY(
    SELECT id FROM inbox.events e
    WHERE e.source COLLATE "POSIX" = stream.source AND coalesce(event_type, '') = stream.type
      AND hash_array_extended(destinations, 0) BETWEEN stream.route AND stream.route
      AND id >= $1 AND id < least($2, stream.settled_below)
    ORDER BY hash_array_extended(destinations, 0) DESC, id DESC LIMIT $3
)
FROM (
    SELECT source COLLATE "C", type COLLATE "C", route, (
        SELECT min(coalesce((
            SELECT event + 1 FROM inbox.settled_effects WHERE destination = name AND event < $2
            ORDER BY event DESC LIMIT 1
        ), $1))
        FROM unnest(string_to_array(coalesce($8, targets), ',')) AS name WHERE $7
    ) AS settled_below
    FROM ROWS FROM (
        unnest($4::text[]), unnest($5::text[]), unnest($6::bigint[]), unnest($9::text[])
    ) AS given (source, type, route, targets)
    OFFSET 0
) AS stream;

-- name: waiting
SELECT ARRAY(
    SELECT event FROM inbox.owed_effects
    WHERE destination = name AND event >= $1 AND event < $2 AND status IN ($5, 'running')
    ORDER BY event DESC LIMIT $3
)
FROM unnest($4::text[]) AS name;

-- name: started
SELECT ARRAY(
    SELECT event FROM inbox.owed_effects
    WHERE destination = name AND event >= $1 AND event < $2
      AND status <> 'pending' AND status BETWEEN $5 AND $5
    ORDER BY status DESC, event DESC LIMIT $3
)
FROM unnest($4::text[]) AS name;

-- name: undelivered
SELECT ARRAY(
    SELECT event FROM inbox.settled_effects
    WHERE destination = name AND event >= $1 AND event < $2
      AND status <> 'succeeded' AND status BETWEEN $5 AND $5
    ORDER BY status DESC, event DESC LIMIT $3
)
FROM unnest($4::text[]) AS name;

-- name: found
-- $4 is an id or an indexed value, and $5 the same as a UUID, if it is one.
WITH stored AS (
    SELECT generate_series(
        inbox.era((SELECT min(id) FROM inbox.events)), inbox.era((SELECT max(id) FROM inbox.events))
    )
), named AS MATERIALIZED (
    SELECT id FROM inbox.events WHERE event_id = $4
    UNION
    SELECT id FROM inbox.events
    WHERE inbox.era(id) = ANY (ARRAY(TABLE stored)) AND delivery_id = $4 AND delivery_id <> event_id
    UNION
    SELECT event FROM inbox.duplicates WHERE delivery_id = $4
    UNION
    SELECT event FROM inbox.settled_effects
    WHERE inbox.era(event) = ANY (ARRAY(TABLE stored)) AND idempotency_key = $5
    UNION
    SELECT event FROM inbox.owed_effects WHERE idempotency_key = $5 AND lease IS NULL
    UNION
    SELECT event FROM inbox.destinations, LATERAL (
        SELECT event, idempotency_key FROM inbox.owed_effects
        WHERE destination = name AND status = 'running' AND $5 IS NOT NULL OFFSET 0
    ) AS running
    WHERE idempotency_key = $5
)
SELECT ARRAY(SELECT id FROM named WHERE id >= $1 AND id < $2 ORDER BY id DESC LIMIT $3)
UNION ALL
SELECT ARRAY(
    SELECT event FROM inbox.indexed_values
    WHERE value BETWEEN $4 AND $4 AND event >= $1 AND event < $2
    ORDER BY value DESC, event DESC LIMIT $3
);

-- name: streams
-- Each combination of source, type and destinations that has events, by one index look-up each.
WITH RECURSIVE stream AS (
    SELECT coalesce($1::text, '') COLLATE "C" AS source, '' COLLATE "C" AS type,
           (-2 ^ 63)::bigint AS route, NULL::text[] COLLATE "C" AS destinations
    UNION ALL
    SELECT next.* FROM stream, LATERAL (
        SELECT e.source, coalesce(event_type, ''), hash_array_extended(e.destinations, 0),
               e.destinations
        FROM inbox.events e
        WHERE (
            e.source COLLATE "POSIX", coalesce(event_type, ''),
            hash_array_extended(e.destinations, 0)
        ) > (stream.source, stream.type, stream.route)
        ORDER BY e.source COLLATE "POSIX", 2, 3 LIMIT 1
    ) AS next
    WHERE $1 IS NULL OR next.source = $1
)
SELECT source, type, route, destinations FROM stream
WHERE destinations IS NOT NULL AND ($2::text IS NULL OR type LIKE $2)
  AND ($3::text IS NULL OR $3 = ANY (destinations));

-- name: matching
-- The newest $8 of the events $1 that pass the filters.
SELECT * FROM (
    SELECT e.* FROM unnest($1::bigint[]) AS lead, LATERAL (
        SELECT * FROM inbox.webhook_inbox WHERE id = lead
          AND ($2::text IS NULL OR source || '' = $2) AND ($3::text IS NULL OR event_type LIKE $3)
          AND ($4::text IS NULL OR $4 = ANY (destinations))
          AND ($6::timestamptz IS NULL OR received_at >= $6)
          AND ($7::timestamptz IS NULL OR received_at < $7)
        OFFSET 0
    ) AS e
) AS e
WHERE $5::text IS NULL OR $5 = CASE WHEN $4 IS NULL THEN processing_status ELSE (
    SELECT status FROM inbox.effects WHERE destination = $4 AND event = e.id
) END
LIMIT $8;

-- name: bounds
SELECT inbox.id_at(coalesce($1::timestamptz, '-infinity')),
       (inbox.id_at(coalesce($2::timestamptz, 'infinity')) | 4194303) + 1;
