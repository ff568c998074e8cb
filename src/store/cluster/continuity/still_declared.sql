-- Returns the original database's file subscriptions that this copy would declare again at once: those with the ids $1,
-- and those that workers on this copy declare. $2 is true if no worker has examined the copy yet. Once one has,
-- subscription keys and heartbeats above the sequence floor belong to the copy.
SELECT s.id FROM hookrail.subscriptions s, hookrail.meta m
WHERE m.only_row AND s.maker = 'file' AND ($2 OR s.key < m.sequence_floor)
  AND (s.id = ANY ($1) OR NOT $2 AND EXISTS (
      SELECT FROM hookrail.declarations d JOIN hookrail.workers w ON w.id = d.worker
      WHERE d.subscription = s.key AND w.heartbeat_at > to_timestamp(m.sequence_floor / 1e6)))
ORDER BY s.id LIMIT 10
