-- Like progress_save.sql, for successes that change nothing else. The caller fills in the parameters, as single values
-- or as arrays, and the condition that finds each progress row.
WITH saved AS (
    UPDATE hookrail.progress p
    SET lap = (p.writes + 1) / 64, writes = p.writes + 1, successes = p.successes + 1,
        cursor = coalesce(g.last, g.first), last_success_at = g.at + make_interval(secs => g.ms / 1000::float8)
    FROM (SELECT {values}) g (key, stamp, writes, first, last, at, ms, status, action, response, format, trigger)
    WHERE {row} AND p.epoch + p.revision = g.stamp AND p.writes = g.writes
    RETURNING g.key, p.writes, p.successes, g.first, g.last, g.at, g.ms, g.status, g.action, g.response, g.format, g.trigger
)
INSERT INTO hookrail.attempts (subscription, write, successes, sequence, last_sequence, at, duration_ms, status, action, response, format, trigger)
SELECT * FROM saved RETURNING subscription
