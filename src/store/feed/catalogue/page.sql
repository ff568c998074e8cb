-- Returns up to $2 actions after the name $1. Once the examples reach $3 bytes, the remaining rows have `fits` false
-- and no example.
SELECT name, description, CASE WHEN fits THEN example END AS example, fits FROM (
    SELECT *, coalesce(sum(octet_length(example)) OVER (ORDER BY name ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW), 0) < $3 AS fits
    FROM (SELECT * FROM hookrail.actions WHERE name > $1 ORDER BY name LIMIT $2) page) measured
ORDER BY name
