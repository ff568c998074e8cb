-- Follows status_found.sql: up to $7 whose id comes after $6, by id. If $5 is true, only the active ones.
SELECT key AS subscription FROM found
WHERE id > $6 AND (NOT $5 OR (SELECT state = 'active' FROM hookrail.states WHERE key = found.key)) ORDER BY id LIMIT $7
