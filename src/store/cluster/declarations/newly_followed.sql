-- Takes pairs of an id $1 and a repository $2, and returns the repositories of the pairs that have no subscription yet.
SELECT DISTINCT repository FROM (SELECT unnest($1), unnest($2)) given (id, repository)
WHERE (SELECT key FROM hookrail.subscriptions s WHERE s.id = given.id AND s.repository = given.repository) IS NULL
