-- Drops the reports whose subscription is deleted, or whose address no longer hears of it.
DELETE FROM hookrail.reports r WHERE (
    SELECT (r.address, r.topic) IN (SELECT * FROM hookrail.recipients(s.repository, s.maker))
    FROM hookrail.subscriptions s WHERE s.key = r.subscription) IS NOT TRUE
