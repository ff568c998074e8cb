-- Appended to found.sql. Returns the subscriptions in the state $5 (any if null) whose id comes after $6, with
-- the active ones last. $7 is the offset and $8 the limit.
SELECT key AS subscription FROM (
    SELECT * FROM troubled WHERE ($5 IS NULL OR state = $5) AND id > $6
    UNION ALL
    (SELECT key, id, 'active' FROM found
     WHERE ($5 IS NULL OR $5 = 'active') AND id > $6 AND key NOT IN (SELECT key FROM troubled) ORDER BY id LIMIT $7::bigint + $8)) listed
ORDER BY array_position('{disabled,failing,detached,paused,active}'::text[], state), id OFFSET $7 LIMIT $8
