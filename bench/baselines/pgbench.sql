-- An event and its job in one statement, which is the cheapest form of one transaction each.
WITH event AS (
    INSERT INTO inbox.webhook_inbox (source, event_id, event_type, headers, body)
    VALUES ('github', gen_random_uuid()::text, 'order', '{}', convert_to(:body, 'UTF8'))
    ON CONFLICT (source, event_id) DO NOTHING
    RETURNING id
)
INSERT INTO inbox.jobs (event) SELECT id FROM event;
