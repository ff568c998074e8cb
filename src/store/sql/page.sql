-- The events of a feed or a lane, or the parked ones of a subscription, after the sequence $2: at most $3, up to the one that reaches $4 bytes.
-- octet_length does not read a large value, so only the data of the rows that are returned is read.
SELECT * FROM (
    SELECT sequence, stamped_at, action, artifact_id, detail, project, key, data, erased,
           sum(200 + coalesce(octet_length(data), 0) + coalesce(octet_length(artifact_id), 0)
                   + coalesce(octet_length(detail), 0) + coalesce(octet_length(project), 0))
               OVER (ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM {source} AND sequence > $2 ORDER BY sequence LIMIT $3) e
WHERE coalesce(before, 0) < $4 ORDER BY sequence
