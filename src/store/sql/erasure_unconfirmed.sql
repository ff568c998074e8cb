-- Returns those of the subscriptions $1 that still have the owner $2 and the write count $3, if that owner has sent a
-- heartbeat in the last $4 seconds.
SELECT p.subscription FROM unnest($1, $2, $3) g (key, owner, writes), hookrail.current_progress(g.key) p
WHERE p.owner = g.owner AND p.writes = g.writes
  AND (SELECT heartbeat_at > hookrail.ago(make_interval(secs => $4)) FROM hookrail.workers WHERE id = g.owner)
