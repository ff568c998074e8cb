-- The feeds in which erasure_keys.sql has work to do.
SELECT repository FROM hookrail.erasures e
WHERE (SELECT sequence <= hookrail.passed_in_parallel(e.repository) FROM (
           SELECT sequence FROM hookrail.keys_to_erase k WHERE k.repository = e.repository ORDER BY sequence LIMIT 1) first)
  AND ($1 IS NULL OR repository = $1)
