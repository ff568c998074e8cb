-- Raises an alert, with its notice, for each subscription that has been failing since $1.
WITH raised AS (
    INSERT INTO hookrail.alerts
    SELECT s.key, s.id, s.repository, s.maker = 'tenant', p.error_code, p.failing_since
    FROM hookrail.progress p, LATERAL (SELECT * FROM hookrail.subscriptions WHERE key = p.subscription LIMIT 1) s
    WHERE p.failing_since <= $1 AND p.hold IS DISTINCT FROM 'paused' AND s.detached_at IS NULL
      AND (SELECT true FROM hookrail.alerts WHERE subscription = p.subscription) IS NULL
    ON CONFLICT DO NOTHING RETURNING *
)
SELECT *, hookrail.notice('webhook.alert_raised', id, repository, error_code, failing_since) FROM raised
