-- Drops what receivers answered when the subscriptions $2 sent those of the events $3 of the feed $1 that have no content.
UPDATE hookrail.attempts SET response = NULL WHERE ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM hookrail.attempts r WHERE (r.subscription, r.at, r.write) = (a.subscription, a.at, a.write))
    FROM unnest($3) event, unnest($2) key, hookrail.attempts_with(key, event) a
    WHERE a.response IS NOT NULL AND (SELECT e.erased FROM hookrail.events e WHERE e.repository = $1 AND e.sequence = event) IS NOT FALSE))
