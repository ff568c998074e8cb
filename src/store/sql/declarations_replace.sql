-- Makes the keys $2 all that the worker $1 declares. NOT IN is hashed, where <> ALL would take quadratic time.
WITH withdrawn AS (DELETE FROM hookrail.declarations WHERE worker = $1 AND subscription NOT IN (SELECT unnest($2)))
INSERT INTO hookrail.declarations SELECT unnest($2), $1 ON CONFLICT DO NOTHING
