-- Writes those of a file's entries that are new or differ from their rows, and returns the keys of all.
-- A new subscription starts at its feed's head, or at the sequence $6 if that is given and earlier.
WITH given AS MATERIALIZED (
    SELECT g.*, s.key, (s.fingerprint <> g.fingerprint) IS TRUE AS edited,
           s.detached_at IS NOT NULL OR (s.endpoint IS NULL AND g.endpoint IS NOT NULL) OR s.fingerprint IS NULL
               OR s.rules <> g.rules AS outdated
    FROM unnest($1, $2, $3, $4, $5) WITH ORDINALITY g (id, repository, rules, endpoint, fingerprint, n)
    LEFT JOIN LATERAL (SELECT * FROM hookrail.subscriptions s WHERE s.id = g.id AND s.repository = g.repository LIMIT 1) s ON true
), written AS (
    INSERT INTO hookrail.subscriptions (id, repository, maker, rules, endpoint, fingerprint, started_after)
    SELECT id, repository, 'file', rules, endpoint, fingerprint, least(coalesce((SELECT head FROM hookrail.feed(repository)), 0), $6)
    FROM given WHERE key IS NULL OR outdated OR edited
    ON CONFLICT (id, repository) DO UPDATE
    SET rules = excluded.rules, endpoint = excluded.endpoint, fingerprint = excluded.fingerprint,
        detached_at = NULL, awaits_file = false
    RETURNING key, id, started_after
), begun AS (
    INSERT INTO hookrail.progress (subscription, cursor)
    SELECT key, started_after FROM written
    WHERE (SELECT true FROM hookrail.current_progress(key)) IS NULL
)
SELECT key, id, edited, false AS is_written FROM given WHERE key IS NOT NULL UNION ALL SELECT key, id, false, true FROM written
