-- Returns the ten subscriptions that still need the oldest events from before $1, for delivery or for a bulk resend. It
-- visits only the subscriptions to feeds that have such events.
SELECT s.id, s.repository, s.state, e.sequence, e.stamped_at
FROM (SELECT repository FROM hookrail.feeds f
      WHERE (SELECT stamped_at FROM hookrail.events WHERE repository = f.repository ORDER BY sequence LIMIT 1) < $1 OFFSET 0) old,
LATERAL (SELECT * FROM hookrail.states WHERE repository = old.repository OFFSET 0) s, LATERAL (
    SELECT sequence, stamped_at FROM hookrail.events
    WHERE repository = s.repository
      AND sequence > least(s.cursor, (SELECT cursor FROM hookrail.resends WHERE subscription = s.key AND ended_at IS NULL))
    ORDER BY sequence LIMIT 1) e
WHERE e.stamped_at < $1 ORDER BY e.stamped_at, s.id LIMIT 10
