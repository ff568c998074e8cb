-- Saves cursors and their attempts, and returns the subscriptions whose version was still current.
WITH given AS MATERIALIZED (
    SELECT g.*, (SELECT ctid FROM hookrail.progress p WHERE p.subscription = g.key AND p.lap = g.writes / 64 LIMIT 1) AS place
    FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
                 unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16),
                 unnest($17), unnest($18), unnest($19), unnest($20), unnest($21), unnest($22), unnest($23), unnest($24))
        g (key, epoch, revision, writes, cursor, hold, failures, tries,
           strikes, error_code, reason, failing_since, unsuccessful_since, next_attempt_at, last_success_at, sequence,
           last_sequence, at, duration_ms, status, action, attempt_code, attempt_reason, response)
), saved AS (
    UPDATE hookrail.progress p
    SET lap = (p.writes + 1) / 64, writes = p.writes + 1, cursor = g.cursor, hold = g.hold, failures = g.failures,
        tries = g.tries, strikes = g.strikes, error_code = g.error_code, reason = g.reason,
        failing_since = g.failing_since, unsuccessful_since = g.unsuccessful_since,
        next_attempt_at = g.next_attempt_at, last_success_at = g.last_success_at,
        successes = p.successes + (g.at IS NOT NULL AND g.attempt_code IS NULL)::integer
    FROM given g WHERE p.ctid = g.place AND (p.epoch, p.revision, p.writes) = (g.epoch, g.revision, g.writes)
    RETURNING p.subscription, p.writes, p.successes, g.sequence, g.last_sequence, g.at, g.duration_ms, g.status,
              g.action, g.attempt_code, g.attempt_reason, g.response
), recorded AS (
    INSERT INTO hookrail.attempts SELECT * FROM saved WHERE at IS NOT NULL
)
SELECT subscription FROM saved
