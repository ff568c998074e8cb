-- Claims one mailbox that has mail due for the worker $1. The claim lasts $2 seconds, or until that worker is gone.
UPDATE hookrail.mailboxes SET claimed_by = $1, claimed_until = statement_timestamp() + $2 * interval '1 s'
WHERE (address, topic) = (
    SELECT address, topic FROM (
        SELECT * FROM hookrail.mailboxes m
        WHERE next_mail_at <= statement_timestamp()
          AND (claimed_until > statement_timestamp() AND claimed_by IN (SELECT id FROM hookrail.workers)) IS NOT TRUE
        ORDER BY refusals > 0, topic = 'customer', next_mail_at OFFSET 0) m
    WHERE (SELECT true FROM hookrail.due_reports(m.address, m.topic) LIMIT 1) LIMIT 1)
RETURNING address, topic, refusals, greatest(extract(epoch FROM rested_at - statement_timestamp()), 0)::bigint AS owed_seconds
