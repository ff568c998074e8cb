-- Loads the subscriptions $1 for their owner, who already knows the epochs $2, the revisions $3 and the write counts
-- $4. An API subscription's definition, the lagging lanes and the operators' changes are read only if they can be new.
SELECT p.*, s.replayed_through, s.replay_is_serial, (SELECT change_count FROM hookrail.meta WHERE only_row),
       coalesce((SELECT sequence FROM hookrail.parked WHERE subscription = w.key ORDER BY sequence DESC LIMIT 1), 0) AS last_parked,
       coalesce((SELECT true FROM hookrail.commands WHERE subscription = w.key AND write IS NULL LIMIT 1),
                (SELECT ended_at IS NULL FROM hookrail.resends WHERE subscription = w.key), false) AS has_commands,
       coalesce((SELECT e.change_count FROM hookrail.erasures e WHERE e.repository = s.repository), 0) AS last_erasure,
       CASE WHEN s.maker = 'tenant' THEN (SELECT count(*) FROM hookrail.parked WHERE subscription = w.key) END AS parked_of_tenant,
       CASE WHEN s.is_new THEN s.rules END AS rules, CASE WHEN s.is_new THEN s.endpoint END AS endpoint,
       CASE WHEN p.frontier IS NOT NULL AND (p.epoch, p.revision, p.writes) IS DISTINCT FROM (w.epoch, w.revision, w.writes)
            THEN (SELECT json_agg(l)::text FROM hookrail.lagging l WHERE l.subscription = w.key) END AS lagging,
       CASE WHEN p.revision > w.revision THEN hookrail.operator_changes_after(w.key, w.revision) END AS operator_changes
FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4)) w (key, epoch, revision, writes), hookrail.current_progress(w.key) p,
LATERAL (SELECT *, maker <> 'file' AND p.revision IS DISTINCT FROM w.revision AS is_new FROM hookrail.subscriptions
         WHERE key = p.subscription LIMIT 1) s
