-- Clears the alerts whose subscription has recovered, or was paused, detached or deleted. A subscription that has been
-- failing since $1 keeps its alert, even if the key that got stuck first has recovered.
DELETE FROM hookrail.alerts a WHERE (
    SELECT s.failing_since <= greatest(a.failing_since, $1) AND s.state IN ('failing', 'disabled')
    FROM hookrail.states s WHERE s.key = a.subscription) IS NOT TRUE
RETURNING *
