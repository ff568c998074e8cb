-- Checks the events $2 of the feed $1, and its first event after the sequence $3. Returns those that are erased.
SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence = ANY ($2) AND erased
UNION
SELECT sequence FROM (SELECT sequence, erased FROM hookrail.events WHERE repository = $1 AND sequence > $3 ORDER BY sequence LIMIT 1) first
WHERE erased ORDER BY sequence
