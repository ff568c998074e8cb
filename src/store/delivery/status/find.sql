-- Appended to found.sql. Returns the subscription with the id $5. If the files of two workers declare that id in
-- different repositories, it returns the newer one.
SELECT key AS subscription FROM found WHERE id = $5 ORDER BY id, key DESC LIMIT 1
