-- The subscriptions that have attempts from before $1, or more than $2 of a kind that is limited.
SELECT key, p.successes - $2 AS successes, coalesce(f.write, 0) AS failures
FROM hookrail.subscriptions s CROSS JOIN hookrail.current_progress(key) p
LEFT JOIN LATERAL (
    SELECT write FROM hookrail.attempts
    WHERE s.maker = 'tenant' AND coalesce(p.unsuccessful_since, p.failing_since) IS NOT NULL AND p.writes - p.successes > $2
      AND subscription = key AND error_code IS NOT NULL ORDER BY write DESC OFFSET $2 LIMIT 1) f ON true
WHERE f.write IS NOT NULL
   OR (SELECT at FROM hookrail.attempts WHERE subscription = key ORDER BY write LIMIT 1) < $1
   OR (p.successes > $2 AND p.successes - $2 >= (
          SELECT successes FROM hookrail.attempts WHERE subscription = key AND error_code IS NULL ORDER BY write LIMIT 1))
