-- Removes up to 5000 attempts of the subscription $1 from the time $2 on and before $3, and notes that their events'
-- history is incomplete. It returns a row if more may follow. The subscription's row, if it has one, is locked first.
WITH gone AS (
    DELETE FROM hookrail.attempts WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM hookrail.attempts
        WHERE subscription = coalesce((SELECT key FROM hookrail.subscriptions WHERE key = $1 FOR NO KEY UPDATE), $1)
          AND at >= $2 AND at < $3 ORDER BY at LIMIT 5000))
    RETURNING at, coalesce(last_sequence, sequence) AS through
), noted AS (
    UPDATE hookrail.subscriptions SET forgotten_through = (SELECT max(through) FROM gone)
    WHERE key = $1 AND forgotten_through < (SELECT max(through) FROM gone)
)
SELECT max(at) AS at FROM gone HAVING count(*) = 5000
