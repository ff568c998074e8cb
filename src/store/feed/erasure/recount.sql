-- Counts the unerased events that lanes of the feed $1 have after the sequences $4 and up to $5. A lane is a single
-- event where $3 is true, and otherwise the key $2, which may be null.
SELECT CASE WHEN l.is_one_event OR l.key IS NULL
            THEN (SELECT count(*) FROM hookrail.events e
                  WHERE e.repository = $1 AND e.sequence > l.after AND e.sequence <= l.through
                    AND NOT e.erased AND (l.is_one_event OR e.key IS NULL))
            ELSE (SELECT count(*) FROM hookrail.events e
                  WHERE e.repository = $1 AND e.key = l.key AND e.sequence > l.after AND e.sequence <= l.through) END AS count
FROM unnest($2, $3, $4, $5) WITH ORDINALITY l (key, is_one_event, after, through, nth) ORDER BY l.nth
