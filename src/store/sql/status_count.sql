-- Follows status_found.sql.
SELECT state, count(*) AS count FROM found GROUP BY state
