-- Raises by $1 the head of every repository that is known, if only by a subscription, a token or an event
-- that has no sequence yet.
SELECT repository, hookrail.advance(repository, coalesce((SELECT head FROM hookrail.feed(repository)), 0) + $1) AS head
FROM (SELECT repository FROM hookrail.feeds UNION SELECT repository FROM hookrail.subscriptions
      UNION SELECT repository FROM hookrail.inbox
      UNION SELECT repository FROM hookrail.tokens WHERE repository IS NOT NULL) known
ORDER BY repository
