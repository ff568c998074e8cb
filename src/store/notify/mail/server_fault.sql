-- Returns the fault of one mailbox that has one, and still has mail to send.
SELECT server_fault FROM (SELECT * FROM hookrail.mailboxes WHERE server_fault IS NOT NULL OFFSET 0) m
WHERE (SELECT true FROM hookrail.due_reports(m.address, m.topic) LIMIT 1) LIMIT 1
