-- Up to $2 repositories after the name $1, with their heads. An erased one is left out until it is used again.
SELECT repository, coalesce((SELECT head FROM hookrail.feed(repository)), 0) AS head FROM (
    (SELECT repository FROM hookrail.feeds f
     WHERE repository > $1 AND (SELECT erased AND through = f.head FROM hookrail.trims WHERE repository = f.repository) IS NOT TRUE
     ORDER BY repository LIMIT $2)
    UNION (SELECT DISTINCT repository FROM hookrail.subscriptions WHERE repository > $1 ORDER BY repository LIMIT $2)
    UNION (SELECT DISTINCT repository FROM hookrail.tokens WHERE repository > $1 AND NOT revoked ORDER BY repository LIMIT $2)
    UNION (SELECT repository FROM hookrail.repository_settings WHERE repository > $1 ORDER BY repository LIMIT $2)
    ORDER BY repository LIMIT $2) named
ORDER BY repository
