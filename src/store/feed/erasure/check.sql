-- Returns those of the events $2 of the feed $1 that are erased. An event that retention has removed can only have been
-- sent from a parked copy of the subscription $3, which an erasure deletes.
SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence = ANY ($2) AND erased
UNION
SELECT held FROM unnest($2) held
WHERE held BETWEEN 1 AND (SELECT through FROM hookrail.trims WHERE repository = $1)
  AND (SELECT true FROM hookrail.parked WHERE subscription = $3 AND sequence = held) IS NULL
ORDER BY 1
