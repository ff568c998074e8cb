-- Returns the matching events of the feed $1 after the sequence $2 and up to $3, newest first: at most $4, ending with
-- the one that reaches $5 bytes. The data must match the patterns $9 and $11, unless the detail matches the pattern $10
-- or another field matches $12.
SELECT *, running >= $5 AS fills_page FROM (
    SELECT sequence, stamped_at, action, artifact_id, detail, project, key, data, erased, once, size,
           sum(size) OVER (ORDER BY sequence DESC ROWS UNBOUNDED PRECEDING) AS running
    FROM hookrail.events, LATERAL (SELECT 200 + coalesce(octet_length(data), 0) + coalesce(octet_length(artifact_id), 0)
                                              + coalesce(octet_length(detail), 0) + coalesce(octet_length(project), 0) AS size) s
    WHERE repository = $1 AND sequence > $2 AND sequence <= $3 {key}
      AND ($6 IS NULL OR action = $6) AND ($7 IS NULL OR project = $7) AND ($8 IS NULL OR artifact_id = $8)
      AND ($9 IS NULL
           OR (lower(data COLLATE "C") LIKE $9 AND ($11 IS NULL OR lower(data COLLATE "C") ~ $11))
           OR detail COLLATE "C" ~* $10
           OR action COLLATE "C" ~* $12 OR project COLLATE "C" ~* $12 OR artifact_id COLLATE "C" ~* $12)
    ORDER BY sequence DESC LIMIT $4) e
WHERE running - size < $5 ORDER BY sequence DESC
