-- Deletes the response bodies of the attempts in which the subscriptions $2 sent any of the events $3 of the feed $1.
-- Only events that are erased or no longer in the feed count.
UPDATE hookrail.attempts SET response = NULL WHERE ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM hookrail.attempts r WHERE (r.subscription, r.at, r.write) = (a.subscription, a.at, a.write))
    FROM unnest($3) event, unnest($2) key, hookrail.attempts_with(key, event) a
    WHERE a.response IS NOT NULL AND (SELECT e.erased FROM hookrail.events e WHERE e.repository = $1 AND e.sequence = event) IS NOT FALSE))
