-- Returns the range of sequences that the feed $1 holds. It is one statement, so that the values are consistent while
-- retention runs.
SELECT coalesce((SELECT head FROM hookrail.feed($1)), 0) AS head,
       coalesce(t.through, 0) AS trimmed, coalesce(t.erased, false) AS erased, t.stamped_at AS trimmed_at,
       (SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence > coalesce(t.through, 0)
        ORDER BY sequence LIMIT 1) AS oldest
FROM (SELECT) always LEFT JOIN hookrail.trims t ON t.repository = $1
