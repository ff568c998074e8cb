-- Looks at 5000 attempts of the subscription $1 after the write $2. It removes those from before $3, the
-- successes up to the count $4 and the failures up to the write $5, and returns a row if more may follow.
WITH seen AS MATERIALIZED (
    SELECT ctid, write, at < $3 OR (write <= $5 AND error_code IS NOT NULL) AS old,
           successes <= $4 AS early, error_code IS NULL AS succeeded
    FROM hookrail.attempts WHERE subscription = $1 AND write > $2 ORDER BY write LIMIT 5000
), gone AS (
    DELETE FROM hookrail.attempts WHERE ctid = ANY (ARRAY(SELECT ctid FROM seen WHERE old OR (early AND succeeded)))
)
SELECT max(write) AS write FROM seen HAVING count(*) = 5000 AND (bool_or(old OR early) OR max(write) < $5)
