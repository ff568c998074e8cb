-- Raises the head of every known repository by $1. That includes repositories that are named only by a subscription, a
-- token or an event in the inbox.
SELECT repository, hookrail.advance(repository, coalesce((SELECT head FROM hookrail.feed(repository)), 0) + $1) AS head
FROM (SELECT repository FROM hookrail.feeds UNION SELECT repository FROM hookrail.subscriptions
      UNION SELECT repository FROM hookrail.inbox
      UNION SELECT repository FROM hookrail.tokens WHERE repository IS NOT NULL) known
ORDER BY repository
