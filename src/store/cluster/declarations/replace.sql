-- Replaces the subscriptions that the worker $1 declares with $2, and returns those that were added or removed. NOT IN
-- is hashed, whereas <> ALL would take quadratic time.
WITH withdrawn AS (
    DELETE FROM hookrail.declarations WHERE worker = $1 AND subscription NOT IN (SELECT unnest($2)) RETURNING subscription
), added AS (
    INSERT INTO hookrail.declarations SELECT unnest($2), $1 ON CONFLICT DO NOTHING RETURNING subscription
)
SELECT * FROM withdrawn UNION ALL SELECT * FROM added
