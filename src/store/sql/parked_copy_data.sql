-- Gives up to 100 parked events of the feed $1 their own data: those after the sequence $2 and up to $3, among the next
-- 5000 events, that are from before $4.
UPDATE hookrail.parked p SET data = due.data
FROM (SELECT p.place, e.data
      FROM (SELECT max(sequence) AS through FROM (
                SELECT sequence, stamped_at FROM hookrail.events WHERE repository = $1 AND sequence > $2 AND sequence <= $3
                ORDER BY sequence LIMIT 5000) next WHERE stamped_at < $4) old,
           hookrail.subscriptions s,
           LATERAL (SELECT ctid AS place, sequence FROM hookrail.parked
                    WHERE subscription = s.key AND sequence > $2 AND sequence <= old.through AND data IS NULL OFFSET 0) p,
           LATERAL (SELECT data FROM hookrail.events WHERE repository = $1 AND sequence = p.sequence LIMIT 1) e
      WHERE s.repository = $1 AND e.data IS NOT NULL LIMIT 100) due
WHERE p.ctid = due.place
