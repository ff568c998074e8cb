-- The counters that rise with every event and change, if no worker is left and the database is still the one of the server start $1.
SELECT hookrail.last_move() AS last_move, m.change_count FROM hookrail.meta m, hookrail.current_server_start l
WHERE m.only_row AND l.id = $1 AND NOT EXISTS (SELECT FROM hookrail.workers)
