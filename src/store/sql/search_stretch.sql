-- The newest events of the feed $1 after the sequence $2 and up to $3, and with the key $6 if the caller fills that in:
-- at most $4, up to the one that reaches $5 bytes. It returns the oldest and their size, and reads no large value.
SELECT min(sequence) AS sequence, count(*) AS events, sum(bytes)::bigint AS bytes FROM (
    SELECT sequence, coalesce(octet_length(data), 0) AS bytes,
           sum(coalesce(octet_length(data), 0)) OVER (ORDER BY sequence DESC ROWS UNBOUNDED PRECEDING) AS running
    FROM hookrail.events WHERE repository = $1 AND sequence > $2 AND sequence <= $3 {key} ORDER BY sequence DESC LIMIT $4) e
WHERE running - bytes < $5 HAVING count(*) > 0
