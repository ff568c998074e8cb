-- Whether each of the last $2 attempts of the subscriptions $1 succeeded, newest first.
SELECT key, ARRAY(SELECT error_code IS NULL FROM hookrail.attempts WHERE subscription = key ORDER BY at DESC, write DESC LIMIT $2) AS outcomes
FROM unnest($1) key
