-- Appended to found.sql. Returns up to $6 active subscriptions that have parked events, or whose next event is
-- from before $5, furthest behind first. No index covers that condition, so it visits every subscription.
SELECT key AS subscription FROM (
    SELECT key, (SELECT e.stamped_at FROM hookrail.events e
                 WHERE e.repository = f.repository AND e.sequence > (SELECT cursor FROM hookrail.current_progress(f.key))
                 ORDER BY e.sequence LIMIT 1) AS next_at
    FROM found f WHERE key NOT IN (SELECT key FROM troubled) OFFSET 0) active
WHERE next_at < $5 OR (SELECT true FROM hookrail.parked WHERE subscription = active.key LIMIT 1)
ORDER BY next_at, key LIMIT $6
