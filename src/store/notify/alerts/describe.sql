-- Copies the subscriptions' names $2 and origins $3 to the alerts $1, since a subscription may be deleted before its
-- alert is cleared.
UPDATE hookrail.alerts a SET name = given.name, origin = given.origin
FROM unnest($1, $2, $3) given (subscription, name, origin) WHERE a.subscription = given.subscription
