-- Marks a report as recovered when its subscription has had a new success and is not failing. A resume or a skip also
-- ends the failing state, but does not show that the receiver works. A success of one key while another is stuck only
-- updates last_success_at, so that it does not count as a recovery later.
UPDATE hookrail.reports r
SET last_success_at = p.last_success_at,
    news = CASE WHEN p.is_well THEN 'recovered' ELSE r.news END,
    noted_at = CASE WHEN p.is_well THEN clock_timestamp() ELSE r.noted_at END,
    is_unsent = p.is_well OR r.is_unsent
FROM (SELECT t.ctid AS row_ctid, c.last_success_at, c.failing_since IS NULL AS is_well
      FROM hookrail.reports t, hookrail.current_progress(t.subscription) c
      WHERE t.news <> 'recovered' AND c.last_success_at IS DISTINCT FROM t.last_success_at) p
WHERE r.ctid = p.row_ctid
