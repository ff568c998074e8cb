-- Returns, for each of the subscriptions $1, the newest $3 attempts of the event $2 and its first success, newest
-- first. $4 says whether each subscription's filter wants the event.
SELECT a.* FROM unnest($1, $4) s (key, is_wanted), LATERAL (
    SELECT *, count(*) OVER () AS attempts, row_number() OVER (ORDER BY at DESC, write DESC) AS nth,
           write = min(write) FILTER (WHERE error_code IS NULL) OVER () AS is_first_success
    FROM hookrail.attempts_with(s.key, $2, s.is_wanted)) a
WHERE a.nth <= $3 OR a.is_first_success ORDER BY a.nth
