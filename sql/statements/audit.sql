-- name: add
INSERT INTO inbox.audit (actor, action, details) VALUES ($1, $2, $3::text::jsonb);
