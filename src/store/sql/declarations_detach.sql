-- Detaches those of the keys $1 that no worker declares.
UPDATE hookrail.subscriptions s SET detached_at = clock_timestamp()
WHERE key = ANY ($1) AND detached_at IS NULL
  AND (SELECT true FROM hookrail.declarations WHERE subscription = s.key LIMIT 1) IS NULL
RETURNING key, id, repository, (SELECT cursor FROM hookrail.current_progress(s.key))
