-- Deletes the response bodies of the attempts in which the subscriptions $1 sent any of the events $2.
UPDATE hookrail.attempts SET response = NULL WHERE ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM hookrail.attempts r WHERE (r.subscription, r.at, r.write) = (a.subscription, a.at, a.write))
    FROM unnest($2) event, unnest($1) key, hookrail.attempts_with(key, event, true) a WHERE a.response IS NOT NULL))
