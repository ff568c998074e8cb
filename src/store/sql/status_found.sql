-- The subscriptions in the scope $1, $2 whose id, name or repository holds the text $3. A file may have moved
-- an id to another repository; the id then means the one that is in use.
WITH found AS (
    SELECT DISTINCT ON (id) key, id, state FROM hookrail.states
    WHERE ($1 IS NULL OR repository = $1) AND (NOT $2 OR maker = 'tenant')
      AND ($3 = '' OR strpos(lower(concat_ws(' ', id, repository, rules::json ->> 'name') COLLATE "default"), lower($3)) > 0)
    ORDER BY id, detached_at DESC, key DESC
)
