-- Returns the newest $3 notices up to the sequence $2 that give the name or the origin of a subscription to the
-- repository $1. Parked copies count too, since they can outlive their events. The search for text comes first, because
-- it is cheaper than parsing.
SELECT sequence
FROM (SELECT repository, sequence, data FROM hookrail.events
      UNION ALL SELECT repository, sequence, data FROM hookrail.parked_data) notices
WHERE repository = 'hookrail' AND sequence <= $2
  AND CASE WHEN strpos(data, '"repository":"' || $1 || '"') > 0
           THEN coalesce(data::json ->> 'name', data::json ->> 'origin') IS NOT NULL END
ORDER BY sequence DESC LIMIT $3
