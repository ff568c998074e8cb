-- Follows status_found.sql: up to $6 active ones that have parked events, or whose next event is from before $5. Those that
-- are furthest behind come first. Nothing marks them, so it looks at every subscription.
SELECT key AS subscription FROM (
    SELECT key, (SELECT e.stamped_at FROM hookrail.events e
                 WHERE e.repository = f.repository AND e.sequence > (SELECT cursor FROM hookrail.current_progress(f.key))
                 ORDER BY e.sequence LIMIT 1) AS next_at
    FROM found f WHERE key NOT IN (SELECT key FROM troubled) OFFSET 0) active
WHERE next_at < $5 OR (SELECT true FROM hookrail.parked WHERE subscription = active.key LIMIT 1)
ORDER BY next_at, key LIMIT $6
