-- name: add
INSERT INTO inbox.audit (actor, action, details) VALUES ($1, $2, $3::text::jsonb);

-- name: page
SELECT * FROM inbox.audit WHERE id < $2 AND ($1::text IS NULL OR action = $1)
ORDER BY id DESC LIMIT $3;
