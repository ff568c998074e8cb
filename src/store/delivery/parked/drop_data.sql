-- Drops the data that was kept for parked events of the repository $1, and that none of them needs any more.
DELETE FROM hookrail.parked_data WHERE repository = $1 AND sequence = ANY (ARRAY(
    SELECT sequence FROM hookrail.parked_data WHERE repository = $1
    EXCEPT
    SELECT p.sequence FROM hookrail.subscriptions s, LATERAL (SELECT sequence FROM hookrail.parked WHERE subscription = s.key OFFSET 0) p
    WHERE s.repository = $1 AND EXISTS (SELECT FROM hookrail.parked_data WHERE repository = $1)))
