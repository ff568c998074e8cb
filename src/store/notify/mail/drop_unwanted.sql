-- Deletes the reports whose subscription was deleted, or whose address is no longer one of its recipients.
DELETE FROM hookrail.reports r WHERE (
    SELECT (r.address, r.topic) IN (SELECT * FROM hookrail.recipients(s.repository, s.maker))
    FROM hookrail.subscriptions s WHERE s.key = r.subscription) IS NOT TRUE
