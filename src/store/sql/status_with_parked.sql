-- Follows status_found.sql: up to $5 active ones that have parked events. It skips through the index, one lookup for each.
SELECT key AS subscription FROM (
    WITH RECURSIVE parking (key) AS (
        SELECT min(subscription) FROM hookrail.parked
        UNION ALL SELECT (SELECT min(subscription) FROM hookrail.parked WHERE subscription > parking.key) FROM parking WHERE key IS NOT NULL
    )
    SELECT key FROM parking WHERE $1 IS NULL
    UNION ALL
    SELECT key FROM found WHERE $1 IS NOT NULL AND (SELECT true FROM hookrail.parked WHERE subscription = found.key LIMIT 1)) parking
WHERE (SELECT true FROM found WHERE found.key = parking.key) AND key NOT IN (SELECT key FROM troubled) LIMIT $5
