-- Deletes the mailboxes whose address no repository lists, even those that are still rate limited.
DELETE FROM hookrail.mailboxes m
WHERE NOT EXISTS (SELECT FROM (SELECT unnest(notify) AS address FROM hookrail.repository_settings) listed
                  WHERE listed.address = m.address)
