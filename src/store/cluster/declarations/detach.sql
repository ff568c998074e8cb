-- Detaches those of the subscriptions $1 that no worker declares. $2 is true if this worker's file is missing.
UPDATE hookrail.subscriptions s SET detached_at = clock_timestamp(), awaits_file = $2
WHERE key = ANY ($1) AND (detached_at IS NULL OR (awaits_file AND NOT $2))
  AND (SELECT true FROM hookrail.declarations WHERE subscription = s.key LIMIT 1) IS NULL
RETURNING key, id, repository, (SELECT cursor FROM hookrail.current_progress(s.key))
