-- Measures the next range for a search to scan: the newest events of the feed $1 after the sequence $2 and up to $3,
-- with the key $6 if the caller adds that condition. The range has at most $4 events, and ends with the one that
-- reaches $5 bytes. Returns its lowest sequence and its size, without fetching any TOASTed value.
SELECT min(sequence) AS sequence, count(*) AS events, sum(bytes)::bigint AS bytes FROM (
    SELECT sequence, coalesce(octet_length(data), 0) AS bytes,
           sum(coalesce(octet_length(data), 0)) OVER (ORDER BY sequence DESC ROWS UNBOUNDED PRECEDING) AS running
    FROM hookrail.events WHERE repository = $1 AND sequence > $2 AND sequence <= $3 {key} ORDER BY sequence DESC LIMIT $4) e
WHERE running - bytes < $5 HAVING count(*) > 0
