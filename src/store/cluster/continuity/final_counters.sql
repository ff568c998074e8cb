-- The counters that rise with every event and change, if no worker is left and the server start is still $1.
SELECT hookrail.last_move() AS last_move, m.change_count FROM hookrail.meta m, hookrail.current_server_start s
WHERE m.only_row AND s.id = $1 AND NOT EXISTS (SELECT FROM hookrail.workers)
