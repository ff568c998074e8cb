-- Announces the change $2 to the owners of the subscriptions $1.
SELECT hookrail.announce($1, $2)
