-- Returns the deleted subscriptions that still have attempts. It is a skip scan, with one index lookup for each
-- subscription.
WITH RECURSIVE known (key) AS (
    SELECT min(subscription) FROM hookrail.attempts
    UNION ALL SELECT (SELECT min(subscription) FROM hookrail.attempts WHERE subscription > key) FROM known WHERE key IS NOT NULL
)
SELECT key AS subscription FROM known
WHERE key IS NOT NULL AND (SELECT true FROM hookrail.subscriptions s WHERE s.key = known.key) IS NULL
