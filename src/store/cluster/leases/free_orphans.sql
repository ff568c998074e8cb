-- Frees the subscriptions whose owner has no row in hookrail.workers. An owner that had not yet noticed a failover may
-- have saved the sequence of an event that the database lost, so each cursor is capped at its feed's head.
UPDATE hookrail.progress p
SET owner = NULL, epoch = epoch + 1, cursor = least(cursor, coalesce((
    SELECT f.head FROM hookrail.subscriptions s, hookrail.feed(s.repository) f WHERE s.key = p.subscription), 0))
WHERE subscription = ANY (ARRAY(
    SELECT subscription FROM hookrail.progress WHERE owner IS NOT NULL AND owner NOT IN (SELECT id FROM hookrail.workers)))
RETURNING subscription
