-- Follows status_found.sql. With nothing to narrow them down, an index alone counts those that are not detached.
SELECT state, count(*) AS count FROM troubled GROUP BY state
UNION ALL
SELECT 'active', CASE WHEN $1 IS NULL AND NOT $2 AND $3 = ''
                      THEN (SELECT count(*) FROM hookrail.subscriptions)
                         - (SELECT count(*) FROM hookrail.subscriptions WHERE detached_at IS NOT NULL)
                         - (SELECT count(*) FROM troubled WHERE state <> 'detached')
                      ELSE (SELECT count(*) FROM found) - (SELECT count(*) FROM troubled) END
