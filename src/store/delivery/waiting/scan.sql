-- Reads up to $9 events for each of several counts, and groups them by their outline. A count is of the feed $1, and
-- has the ranges from position $2 to $3 of the arrays $4 to $7. A range has the events after the sequence $4 and up to
-- $5. If $6 is true, only those with the key $7 count, which may be null. No index covers the events without a key, so
-- the others in their range are read too. A project that no filter names ($8) is returned as null, which keeps the
-- groups few.
SELECT c.position, found.*
FROM unnest($1, $2, $3) WITH ORDINALITY c (repository, first, last, position), LATERAL (
    SELECT action, CASE WHEN project IN (SELECT unnest($8)) THEN project END AS project,
           count(*) FILTER (WHERE counts) AS events, count(*) AS scanned
    FROM (SELECT e.*
          FROM unnest($4[c.first:c.last], $5[c.first:c.last], $6[c.first:c.last], $7[c.first:c.last]) r (after, through, is_by_key, key),
          LATERAL ((SELECT action, project, NOT erased AS counts FROM hookrail.events
                    WHERE r.key IS NOT NULL AND repository = c.repository AND key = r.key
                      AND sequence > r.after AND sequence <= r.through ORDER BY sequence LIMIT $9)
                   UNION ALL
                   (SELECT action, project, NOT erased AND (key IS NULL OR NOT r.is_by_key) FROM hookrail.events
                    WHERE r.key IS NULL AND repository = c.repository
                      AND sequence > r.after AND sequence <= r.through ORDER BY sequence LIMIT $9)) e
          LIMIT $9) scanned
    GROUP BY 1, 2) found
