-- Which are erased of the events $2 of the feed $1, and of the first one after the sequence $3.
SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence = ANY ($2) AND erased
UNION
SELECT sequence FROM (SELECT sequence, erased FROM hookrail.events WHERE repository = $1 AND sequence > $3 ORDER BY sequence LIMIT 1) first
WHERE erased ORDER BY sequence
