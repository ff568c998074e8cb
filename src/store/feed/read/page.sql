-- Returns a page of a feed, a lane or a subscription's parked events: up to $3 events after the sequence $2, ending
-- with the one that reaches $4 bytes. octet_length does not fetch a TOASTed value, so only the returned rows' data is
-- read.
SELECT * FROM (
    SELECT sequence, stamped_at, action, artifact_id, detail, project, key, data, erased,
           sum(200 + coalesce(octet_length(data), 0) + coalesce(octet_length(artifact_id), 0)
                   + coalesce(octet_length(detail), 0) + coalesce(octet_length(project), 0))
               OVER (ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM {source} AND sequence > $2 ORDER BY sequence LIMIT $3) e
WHERE coalesce(before, 0) < $4 ORDER BY sequence
