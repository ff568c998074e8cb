-- What the owners of the subscriptions $1 need. The definition of one that the API made is left out if its
-- revision is the known one in $2.
SELECT p.*, s.rules, s.endpoint, (SELECT change_count FROM hookrail.meta WHERE only_row),
       coalesce((SELECT sequence FROM hookrail.parked WHERE subscription = w.key ORDER BY sequence DESC LIMIT 1), 0) AS last_parked,
       (SELECT true FROM hookrail.commands WHERE subscription = w.key AND write IS NULL LIMIT 1) IS TRUE AS has_commands
FROM (SELECT unnest($1), unnest($2)) w (key, revision), hookrail.current_progress(w.key) p
LEFT JOIN LATERAL (SELECT rules, endpoint FROM hookrail.subscriptions
                   WHERE key = p.subscription AND maker <> 'file' AND p.revision IS DISTINCT FROM w.revision LIMIT 1) s ON true
