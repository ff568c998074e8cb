-- Appended to found.sql. Counts the subscriptions in each state. Without a scope or a text, the active ones are
-- counted from indexes alone.
SELECT state, count(*) AS count FROM troubled GROUP BY state
UNION ALL
SELECT 'active', CASE WHEN $1 IS NULL AND NOT $2 AND $3 = ''
                      THEN (SELECT count(*) FROM hookrail.subscriptions)
                         - (SELECT count(*) FROM hookrail.subscriptions WHERE detached_at IS NOT NULL)
                         - (SELECT count(*) FROM troubled WHERE state <> 'detached')
                      ELSE (SELECT count(*) FROM found) - (SELECT count(*) FROM troubled) END
