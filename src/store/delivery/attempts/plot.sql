-- Returns, for each of the times $2, how many attempts of the subscription $1 had succeeded and failed before it, and
-- the median duration of the first $4 attempts in the $3 seconds after it.
--
-- Each attempt carries the running totals, so the cost does not grow with the history. The totals count attempts in the
-- order in which they ended. The first to end is among the first $4 to start, since at most $4 are in flight.
SELECT coalesce(later.successes, p.successes) AS successes, coalesce(failed.failures, p.all_failures) AS failures, later.median_ms
FROM hookrail.current_progress($1) p, unnest($2) WITH ORDINALITY edge (at, n),
LATERAL (SELECT min(successes - (error_code IS NULL)::integer) AS successes,
                percentile_disc(0.5) WITHIN GROUP (ORDER BY duration_ms) FILTER (WHERE at < edge.at + make_interval(secs => $3)) AS median_ms
         FROM (SELECT * FROM hookrail.attempts WHERE subscription = $1 AND at >= edge.at ORDER BY at LIMIT $4) first) later,
LATERAL (SELECT min(all_failures) - 1 AS failures
         FROM (SELECT all_failures FROM hookrail.attempts
               WHERE subscription = $1 AND num_nulls(error_code) = 0 AND error_code IS NOT NULL AND at >= edge.at
               ORDER BY at LIMIT $4) first) failed
ORDER BY edge.n
