-- Returns those of the subscriptions $1 that still have the owner $2 and the write count $3. An owner whose lease has
-- run out is removed by the other workers.
SELECT p.subscription FROM unnest($1, $2, $3) g (key, owner, writes), hookrail.current_progress(g.key) p
WHERE p.owner = g.owner AND p.writes = g.writes
