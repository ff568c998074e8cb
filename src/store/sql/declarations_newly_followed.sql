-- The repositories of those of the ids $1 and repositories $2 that have no subscription yet.
SELECT DISTINCT repository FROM (SELECT unnest($1), unnest($2)) given (id, repository)
WHERE (SELECT key FROM hookrail.subscriptions s WHERE s.id = given.id AND s.repository = given.repository) IS NULL
