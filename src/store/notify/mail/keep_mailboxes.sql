-- Creates and deletes mailbox rows. A mailbox needs one while it has unsent reports, is claimed, or is rate limited.
WITH wanted AS (SELECT DISTINCT address, topic FROM hookrail.reports WHERE is_unsent), dropped AS (
    DELETE FROM hookrail.mailboxes m
    WHERE greatest(m.rested_at, m.next_mail_at, m.claimed_until) < statement_timestamp()
      AND NOT EXISTS (SELECT FROM wanted w WHERE (w.address, w.topic) = (m.address, m.topic))
)
INSERT INTO hookrail.mailboxes (address, topic) SELECT * FROM wanted EXCEPT SELECT address, topic FROM hookrail.mailboxes
