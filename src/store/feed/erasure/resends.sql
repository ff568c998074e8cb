-- Runs after the events $3 of the feed $1 were erased. Deletes the bulk resends of the subscriptions $2 that select a
-- key which no event has any more. The other resends stop waiting to retry an erased event.
WITH dropped AS (
    DELETE FROM hookrail.resends r
    WHERE subscription = ANY ($2) AND key IS NOT NULL
      AND (SELECT true FROM hookrail.events e WHERE e.repository = $1 AND e.key = r.key LIMIT 1) IS NULL
    RETURNING subscription
)
UPDATE hookrail.resends SET failing_sequence = NULL, error_code = NULL, reason = NULL, failure_kind = NULL, next_attempt_at = NULL
WHERE subscription = ANY ($2) AND failing_sequence = ANY ($3) AND subscription NOT IN (SELECT subscription FROM dropped)
