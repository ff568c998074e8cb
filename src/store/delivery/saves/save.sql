-- Saves the progress of subscriptions with their attempts and their lagging lanes, and returns those whose version
-- was still current. Each attempt and each lane names its subscription. See store/db/row_set.rs for the placeholders.
WITH given AS MATERIALIZED (
    SELECT g.*, (SELECT ctid FROM hookrail.progress p
                 WHERE p.subscription = g.subscription AND p.lap = g.writes / 64 LIMIT 1) AS progress_ctid
    FROM {rows progress} g
), saved AS (
    UPDATE hookrail.progress p
    SET lap = (p.writes + g.new_writes) / 64,
        writes = p.writes + g.new_writes,
        successes = p.successes + g.new_successes,
        all_failures = p.all_failures + g.new_failures,
        ({columns progress}) = ROW({columns progress of g})
    FROM given g
    WHERE p.ctid = g.progress_ctid AND (p.epoch, p.revision, p.writes) = (g.epoch, g.revision, g.writes)
    RETURNING p.subscription,
              p.successes - g.new_successes AS earlier_successes,
              p.all_failures - g.new_failures AS earlier_failures
), recorded AS (
    INSERT INTO hookrail.attempts (successes, all_failures, sequences, {columns attempts})
    SELECT s.earlier_successes + a.new_successes, s.earlier_failures + a.new_failures, a.sequences_literal::bigint[],
           {columns attempts of a}
    FROM {rows attempts} a JOIN saved s USING (subscription)
), lane AS MATERIALIZED (
    -- A lane with a null cursor has caught up, and its row is deleted.
    SELECT * FROM {rows lanes} l WHERE subscription IN (SELECT subscription FROM saved)
), written AS (
    INSERT INTO hookrail.lagging (subscription, key, event, cursor, {columns lanes})
    SELECT subscription, key, event, cursor, {columns lanes} FROM lane WHERE cursor IS NOT NULL
    ON CONFLICT (subscription, key, event) DO UPDATE
    SET cursor = excluded.cursor,
        ({columns lanes}) = ROW({columns lanes of excluded})
), caught_up AS (
    DELETE FROM hookrail.lagging WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM hookrail.lagging r WHERE (r.subscription, r.key, r.event) = (l.subscription, l.key, l.event))
        FROM lane l WHERE l.cursor IS NULL))
)
SELECT subscription FROM saved
