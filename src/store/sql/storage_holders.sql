-- The ten subscriptions that wait for the oldest events from before $1, if only for a resend.
SELECT s.id, s.repository, s.state, e.sequence, e.stamped_at
FROM hookrail.states s, LATERAL (
    SELECT sequence, stamped_at FROM hookrail.events
    WHERE repository = s.repository
      AND sequence > least(s.cursor, (SELECT cursor FROM hookrail.resends WHERE subscription = s.key AND ended_at IS NULL))
    ORDER BY sequence LIMIT 1) e
WHERE e.stamped_at < $1 ORDER BY e.stamped_at, s.id LIMIT 10
