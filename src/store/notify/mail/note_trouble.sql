-- Writes a report for each recipient of a subscription that is disabled or has been failing since $1, unless their
-- report already says so. A new period of failure is reported again, since whoever ended the previous one believes that
-- the problem is fixed.
INSERT INTO hookrail.reports (subscription, topic, address, news, since, error_code, reason, failure_kind, last_success_at)
SELECT p.subscription, r.topic, r.address, coalesce(p.hold, 'failing'), p.failing_since,
       p.error_code, p.reason, p.failure_kind, p.last_success_at
FROM hookrail.progress p, LATERAL (SELECT * FROM hookrail.subscriptions WHERE key = p.subscription LIMIT 1) s,
     hookrail.recipients(s.repository, s.maker) r
WHERE p.failing_since IS NOT NULL AND (p.hold = 'disabled' OR p.hold IS NULL AND p.failing_since <= $1)
  AND (SELECT told.news = coalesce(p.hold, 'failing') AND told.since = p.failing_since FROM hookrail.reports told
       WHERE (told.subscription, told.topic, told.address) = (p.subscription, r.topic, r.address)) IS NOT TRUE
ON CONFLICT (subscription, topic, address) DO UPDATE
SET news = excluded.news,
    since = excluded.since,
    error_code = excluded.error_code,
    reason = excluded.reason,
    failure_kind = excluded.failure_kind,
    last_success_at = excluded.last_success_at,
    noted_at = excluded.noted_at,
    is_unsent = true
