-- Appended to found.sql. Returns the states of up to $6 subscriptions whose id comes after $5, ordered by id.
SELECT s.key, s.id, s.rules, s.state, s.started_after, s.forgotten_through
FROM (SELECT key, id FROM found WHERE id > $5 ORDER BY id LIMIT $6) page,
     LATERAL (SELECT * FROM hookrail.states WHERE key = page.key LIMIT 1) s
ORDER BY page.id
