-- Stores the names $2 and the origins $3 of the alerts $1, whose subscriptions may be gone when they are cleared.
UPDATE hookrail.alerts a SET name = given.name, origin = given.origin
FROM unnest($1, $2, $3) given (subscription, name, origin) WHERE a.subscription = given.subscription
