-- Only a success is a recovery: a resume or a skip also ends the failing, and proves nothing.
UPDATE hookrail.reports r SET news = 'recovered', noted_at = DEFAULT, is_unsent = true
WHERE r.news <> 'recovered' AND (
    SELECT p.failing_since IS NULL AND p.last_success_at IS DISTINCT FROM r.last_success_at FROM hookrail.current_progress(r.subscription) p)
