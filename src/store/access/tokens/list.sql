-- Returns up to $4 valid tokens that match the pattern $1, newest first, from before the time $2 and the id $3.
SELECT * FROM hookrail.tokens
WHERE issued_by IS NULL AND NOT revoked AND (expires_at > statement_timestamp()) IS NOT FALSE AND (created_at, id) < ($2, $3)
  AND concat_ws(' ', id, name, role, repository) COLLATE "C" ~* $1
ORDER BY created_at DESC, id DESC LIMIT $4
