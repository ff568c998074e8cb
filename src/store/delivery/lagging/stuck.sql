-- The stuck events of the subscription $1 after the sequence $2, at most $3.
SELECT l.key, l.sequence, l.tries, l.error_code, l.reason, l.failure_kind, l.failing_since,
       CASE WHEN s.state = 'failing' THEN greatest(l.next_attempt_at, s.next_attempt_at) END AS next_attempt_at,
       s.order_in_force
FROM hookrail.states s, LATERAL (
    SELECT * FROM (
        SELECT nullif(key, '') AS key, cursor + 1 AS sequence, tries, error_code, reason, failure_kind, failing_since, next_attempt_at
        FROM hookrail.lagging WHERE subscription = s.key AND tries > 0
        UNION ALL
        (SELECT e.key, e.sequence, s.tries, s.error_code, s.reason, s.failure_kind, s.failing_since, NULL FROM hookrail.events e
         WHERE s.order_in_force = 'feed' AND s.tries > 0 AND e.repository = s.repository AND e.sequence > s.cursor
         ORDER BY e.sequence LIMIT 1)) stuck
    WHERE sequence > $2 ORDER BY sequence LIMIT $3) l
WHERE s.key = $1 ORDER BY l.sequence
