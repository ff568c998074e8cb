-- Saves the progress of subscriptions with their attempts and their lagging lanes, and returns those whose version
-- was still current. The arrays of attempts and of lanes name their subscription, which may have any number of each.
WITH given AS MATERIALIZED (
    SELECT g.*, (SELECT ctid FROM hookrail.progress p WHERE p.subscription = g.key AND p.lap = g.writes / 64 LIMIT 1) AS place
    FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
                 unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16),
                 unnest($17), unnest($18), unnest($19), unnest($20), unnest($21), unnest($22))
        g (key, epoch, revision, writes, new_writes, new_successes, cursor, hold,
           failures, tries, strikes, error_code, reason, failing_since, unsuccessful_since, next_attempt_at,
           last_success_at, order_in_force, frontier, open, undone, new_failures)
), saved AS (
    UPDATE hookrail.progress p
    SET lap = (p.writes + g.new_writes) / 64, writes = p.writes + g.new_writes, successes = p.successes + g.new_successes,
        cursor = g.cursor, hold = g.hold, failures = g.failures, tries = g.tries, strikes = g.strikes,
        error_code = g.error_code, reason = g.reason, failing_since = g.failing_since,
        unsuccessful_since = g.unsuccessful_since, next_attempt_at = g.next_attempt_at, last_success_at = g.last_success_at,
        order_in_force = g.order_in_force, frontier = g.frontier, open = g.open, undone = g.undone,
        all_failures = p.all_failures + g.new_failures
    FROM given g WHERE p.ctid = g.place AND (p.epoch, p.revision, p.writes) = (g.epoch, g.revision, g.writes)
    RETURNING p.subscription, p.successes - g.new_successes AS earlier_successes, p.all_failures - g.new_failures AS earlier_failures
), recorded AS (
    INSERT INTO hookrail.attempts
    SELECT subscription, a.write, s.earlier_successes + a.successes, a.sequence, a.last_sequence, a.at, a.duration_ms,
           a.status, a.action, a.error_code, a.reason, a.response, s.earlier_failures + a.failures, a.format, a.trigger, a.sequences::bigint[]
    FROM (SELECT unnest($23), unnest($24), unnest($25), unnest($26), unnest($27), unnest($28), unnest($29), unnest($30),
                 unnest($31), unnest($32), unnest($33), unnest($34), unnest($35), unnest($36), unnest($37), unnest($38))
        a (subscription, write, successes, sequence, last_sequence, at, duration_ms, status, action, error_code, reason, response,
           failures, format, trigger, sequences)
    JOIN saved s USING (subscription)
), lane AS MATERIALIZED (
    -- A lane with a null cursor has caught up, and its row is deleted.
    SELECT * FROM (SELECT unnest($39), unnest($40), unnest($41), unnest($42), unnest($43), unnest($44), unnest($45),
                          unnest($46), unnest($47), unnest($48))
        l (subscription, key, event, cursor, tries, strikes, error_code, reason, failing_since, next_attempt_at)
    WHERE subscription IN (SELECT subscription FROM saved)
), written AS (
    INSERT INTO hookrail.lagging SELECT * FROM lane WHERE cursor IS NOT NULL
    ON CONFLICT (subscription, key, event) DO UPDATE
    SET cursor = excluded.cursor, tries = excluded.tries, strikes = excluded.strikes, error_code = excluded.error_code,
        reason = excluded.reason, failing_since = excluded.failing_since, next_attempt_at = excluded.next_attempt_at
), caught_up AS (
    DELETE FROM hookrail.lagging WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM hookrail.lagging r WHERE (r.subscription, r.key, r.event) = (l.subscription, l.key, l.event))
        FROM lane l WHERE l.cursor IS NULL))
)
SELECT subscription FROM saved
