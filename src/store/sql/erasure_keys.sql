-- Takes the keys from up to 5000 erased events of the feed $1. A subscription that sends in parallel counts an event under
-- its key until it has passed it, so those keys stay.
WITH due AS (
    DELETE FROM hookrail.keys_to_erase WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM hookrail.keys_to_erase WHERE repository = $1 AND sequence <= (SELECT hookrail.passed_in_parallel($1))
        ORDER BY sequence LIMIT 5000))
    RETURNING sequence
), cleared AS (
    UPDATE hookrail.events SET key = NULL WHERE repository = $1 AND sequence = ANY (ARRAY(SELECT sequence FROM due))
)
SELECT max(sequence) AS sequence FROM due HAVING count(*) > 0
