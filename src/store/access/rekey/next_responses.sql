-- The $4 attempts that follow the primary key ($1, $2, $3).
SELECT subscription, at, write, response FROM hookrail.attempts
WHERE (subscription, at, write) > ($1, $2, $3) ORDER BY subscription, at, write LIMIT $4
