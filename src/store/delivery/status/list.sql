-- Appended to found.sql. Returns up to $7 subscriptions whose id comes after $6, ordered by id. If $5 is true,
-- it returns only active ones.
SELECT key AS subscription FROM found
WHERE id > $6 AND (NOT $5 OR (SELECT state = 'active' FROM hookrail.states WHERE key = found.key)) ORDER BY id LIMIT $7
