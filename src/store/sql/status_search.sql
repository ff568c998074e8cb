-- Follows status_found.sql: those in the state $4, the troubled ones first, from $5 on and at most $6.
SELECT key AS subscription FROM found WHERE $4 IS NULL OR state = $4
ORDER BY array_position('{disabled,failing,detached,paused,active}'::text[], state), id OFFSET $5 LIMIT $6
