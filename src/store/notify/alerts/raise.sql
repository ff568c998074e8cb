-- Raises an alert for each subscription that has been failing since $1.
WITH raised AS (
    INSERT INTO hookrail.alerts (subscription, id, repository, tenant, error_code, failing_since)
    SELECT s.key, s.id, s.repository, s.maker = 'tenant', p.error_code, p.failing_since
    FROM hookrail.progress p, LATERAL (SELECT * FROM hookrail.subscriptions WHERE key = p.subscription LIMIT 1) s
    WHERE p.failing_since <= $1 AND p.hold IS DISTINCT FROM 'paused' AND s.detached_at IS NULL
      AND (SELECT true FROM hookrail.alerts WHERE subscription = p.subscription) IS NULL
    LIMIT 1000
    ON CONFLICT DO NOTHING RETURNING *
)
SELECT r.*, s.rules, s.endpoint FROM raised r, LATERAL (SELECT * FROM hookrail.subscriptions WHERE key = r.subscription LIMIT 1) s
