-- Deletes the response bodies and the token server's error texts from up to 5000 attempts of the subscription $1,
-- starting after the time $2 and the attempt id $3. The reason $4 replaces such a text. Returns the last attempt that it visited.
WITH step AS (
    SELECT ctid AS row_ctid, at, write, response IS NOT NULL OR error_code = 'auth' AS has_response FROM hookrail.attempts
    WHERE subscription = $1 AND (at, write) > ($2, $3) ORDER BY at, write LIMIT 5000
), dropped AS (
    UPDATE hookrail.attempts
    SET response = NULL,
        reason = CASE error_code WHEN 'auth' THEN $4 ELSE reason END,
        failure_kind = CASE error_code WHEN 'auth' THEN NULL ELSE failure_kind END
    WHERE ctid = ANY (ARRAY(SELECT row_ctid FROM step WHERE has_response))
)
SELECT at, write FROM step ORDER BY at DESC, write DESC LIMIT 1
