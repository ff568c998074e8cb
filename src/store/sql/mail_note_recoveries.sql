-- A recovery is a success with which, or after which, nothing fails. A resume or a skip also ends the failing, and proves
-- nothing. So the successes of other keys beside a stuck one are only noted.
UPDATE hookrail.reports r
SET last_success_at = p.last_success_at, news = CASE WHEN p.is_well THEN 'recovered' ELSE r.news END,
    noted_at = CASE WHEN p.is_well THEN clock_timestamp() ELSE r.noted_at END, is_unsent = p.is_well OR r.is_unsent
FROM (SELECT t.ctid AS place, c.last_success_at, c.failing_since IS NULL AS is_well
      FROM hookrail.reports t, hookrail.current_progress(t.subscription) c
      WHERE t.news <> 'recovered' AND c.last_success_at IS DISTINCT FROM t.last_success_at) p
WHERE r.ctid = p.place
