-- name: chunk_end
-- Where to stop so as to look at no more than 20,000 events.
SELECT coalesce(
    (SELECT id FROM inbox.events WHERE id >= $1 AND id < $2 ORDER BY id OFFSET 20000 LIMIT 1), $2
);

-- name: account
-- Counts by source and status, and then by each kind of inconsistency.
WITH event AS MATERIALIZED (
    SELECT *, ($4::timestamptz IS NULL OR received_at >= $4)
        AND ($5::timestamptz IS NULL OR received_at < $5)
        AND ($6::text IS NULL OR source = $6) AS wanted
    FROM inbox.events WHERE id >= $1 AND id < $2
), effect AS (
    SELECT event, array_agg(destination) AS destinations, array_agg(status) AS statuses,
           bool_or(settled_at IS NULL) AS owed
    FROM inbox.effects WHERE destination = ANY ($3::text[]) AND event >= $1 AND event < $2
    GROUP BY event
), judged AS (
    SELECT coalesce(id, event) AS id, source, event_id, inbox.processing_status(statuses) AS status,
           CASE WHEN id IS NULL THEN 'effect_without_event'
                WHEN NOT coalesce(effect.destinations, '{}') @> event.destinations
                    THEN 'effect_missing'
                WHEN cardinality(effect.destinations) > cardinality(event.destinations)
                    THEN 'effect_surplus'
                WHEN owed AND (SELECT true FROM inbox.payloads WHERE id = event.payload) IS NULL
                    THEN 'owed_without_payload' END AS problem
    FROM event FULL JOIN effect ON event = id
    WHERE wanted IS NOT false
)
SELECT source, status, problem, count(*),
       (array_agg(coalesce(event_id, id::text)) FILTER (WHERE problem IS NOT NULL))[:10]
FROM judged GROUP BY source, status, problem;
