-- At most $5 attempts of the subscription $1, newest first: those from $2 on, and before the time $3 and the write $4.
-- The caller fills in which attempts they are taken from.
SELECT * FROM {source} AND at >= $2 AND (at, write) < ($3, $4) ORDER BY at DESC, write DESC LIMIT $5
