-- Examines the next batch of the subscription $1's successful tests, replays and resends, up to the time $2 and about
-- 100,000 events. Deletes the tests, and the attempts whose events had all been delivered before. Updates no row once
-- nothing is left to examine, which ends the caller's loop.
WITH seen AS MATERIALIZED (
    SELECT * FROM (
        SELECT *, sum(events) OVER (ORDER BY at, write) - events AS earlier_events FROM (
            SELECT ctid AS row_ctid, at, write, sequence, coalesce(last_sequence, sequence) AS through,
                   coalesce(cardinality(sequences), last_sequence - sequence + 1, 1) AS events
            FROM hookrail.attempts
            WHERE subscription = $1 AND num_nulls(error_code) = 1 AND trigger IS NOT NULL AND at <= $2
              AND at > (SELECT repeats_checked_to FROM hookrail.subscriptions WHERE key = $1)
            ORDER BY at LIMIT 5000) next) counted
    WHERE earlier_events < 100000
), span AS (
    SELECT min(sequence) AS low, max(through) AS high, max(write) AS write FROM seen WHERE sequence > 0
), first AS (
    -- Version 1 did not record what a batch left out, so only the two ends of such a batch are certain.
    SELECT min(a.write) AS write FROM span, hookrail.attempts_overlapping($1, span.low, span.high) a,
    LATERAL (SELECT unnest(coalesce(a.sequences, ARRAY[a.sequence, a.last_sequence])) WHERE a.sequences IS NOT NULL OR a.format IS NULL
             UNION ALL
             SELECT generate_series(a.sequence, coalesce(a.last_sequence, a.sequence)) WHERE a.sequences IS NULL AND a.format IS NOT NULL) carried (event)
    WHERE a.error_code IS NULL AND a.write <= span.write GROUP BY event
), gone AS (
    DELETE FROM hookrail.attempts WHERE ctid = ANY (ARRAY(SELECT row_ctid FROM seen WHERE write NOT IN (SELECT write FROM first)))
)
UPDATE hookrail.subscriptions SET repeats_checked_to = (SELECT max(at) FROM seen) WHERE key = $1 AND EXISTS (SELECT FROM seen)
