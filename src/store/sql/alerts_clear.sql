-- Clears the alerts whose subscription has recovered, or was paused, detached or deleted.
WITH cleared AS (
    DELETE FROM hookrail.alerts a WHERE (
        SELECT s.failing_since = a.failing_since AND s.state IN ('failing', 'disabled')
        FROM hookrail.states s WHERE s.key = a.subscription) IS NOT TRUE
    RETURNING *
)
SELECT *, hookrail.notice('webhook.alert_cleared', id, repository, error_code, failing_since) FROM cleared
