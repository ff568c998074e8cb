-- Like save.sql, for successes that change nothing else. The caller fills in the condition that finds each progress row.
WITH saved AS (
    UPDATE hookrail.progress p
    SET lap = a.write / 64,
        writes = a.write,
        successes = p.successes + 1,
        cursor = coalesce(a.last_sequence, a.sequence),
        last_success_at = a.at + make_interval(secs => a.duration_ms / 1000::float8)
    FROM {rows attempts} a
    WHERE {finds_progress} AND p.epoch + p.revision = a.epoch_plus_revision AND p.writes = a.write - 1
    RETURNING p.successes, {columns attempts of a}
)
INSERT INTO hookrail.attempts (successes, {columns attempts})
SELECT successes, {columns attempts} FROM saved RETURNING subscription
