-- Those of the subscriptions $1 whose owner $2 is alive, and has saved nothing since their writes were $3.
SELECT p.subscription FROM unnest($1, $2, $3) g (key, owner, writes), hookrail.current_progress(g.key) p
WHERE p.owner = g.owner AND p.writes = g.writes
  AND (SELECT heartbeat_at > hookrail.ago(make_interval(secs => $4)) FROM hookrail.workers WHERE id = g.owner)
