-- Returns up to $5 attempts of the subscription $1, newest first: those from the time $2 on, and before the time $3 and
-- the attempt id $4. The caller fills in the table and the start of the WHERE clause.
SELECT * FROM {source} AND at >= $2 AND (at, write) < ($3, $4) ORDER BY at DESC, write DESC LIMIT $5
