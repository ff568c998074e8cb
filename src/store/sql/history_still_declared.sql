-- The original's file subscriptions that would be declared again at once: those with the ids $1, and those of
-- the workers that run on this copy. $2 says that no worker has looked at it yet. Once one has, the keys and
-- heartbeats that are past the floor are the copy's own.
SELECT s.id FROM hookrail.subscriptions s, hookrail.meta m
WHERE m.only_row AND s.maker = 'file' AND ($2 OR s.key < m.sequence_floor)
  AND (s.id = ANY ($1) OR NOT $2 AND EXISTS (
      SELECT FROM hookrail.declarations d JOIN hookrail.workers w ON w.id = d.worker
      WHERE d.subscription = s.key AND w.heartbeat_at > to_timestamp(m.sequence_floor / 1e6)))
ORDER BY s.id LIMIT 10
