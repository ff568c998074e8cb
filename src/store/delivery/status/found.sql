-- The common start of the other statements in this folder.
--
-- `found` holds the subscriptions of the repository $1 (any if null, and only tenants' if $2) whose id, name or
-- repository matches the pattern $3. $4 is that pattern for JSON text. `troubled` holds those that are not active. The
-- caller fills in the condition on $1 and the candidates for `troubled`, so that each form has an index to use.
WITH found AS NOT MATERIALIZED (
    SELECT key, id, repository FROM hookrail.subscriptions s
    WHERE {scope} AND (NOT $2 OR maker = 'tenant')
      AND CASE WHEN $3 = '' OR (id || ' ' || repository) COLLATE "C" ~* $3 THEN true
               -- The name comes first in the JSON, so this check saves parsing most rows.
               WHEN split_part(rules, ',"format":', 1) COLLATE "C" !~* $4 THEN false
               ELSE (rules::json ->> 'name') COLLATE "C" ~* $3 END
      -- A file may have moved an id to another repository, leaving a detached subscription with the same id. The id
      -- then refers to the attached one, or else to the one that was detached last.
      AND (detached_at IS NULL OR key = (SELECT key FROM hookrail.subscriptions twin WHERE twin.id = s.id AND {scope}
                                         ORDER BY detached_at DESC, key DESC LIMIT 1))
), troubled AS MATERIALIZED (
    SELECT f.key, f.id, s.state
    FROM ({suspects}) suspect (key), LATERAL (SELECT * FROM found WHERE key = suspect.key LIMIT 1) f,
         LATERAL (SELECT state FROM hookrail.states WHERE key = f.key LIMIT 1) s
    WHERE s.state <> 'active'
)
