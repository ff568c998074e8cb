-- Removes up to 5000 of the first $2 failures of the subscription $1. A failure has no number if a worker of version 1
-- saved it during the upgrade, and then counts as the first.
DELETE FROM hookrail.attempts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM (
        SELECT ctid, all_failures FROM hookrail.attempts
        WHERE subscription = $1 AND num_nulls(error_code) = 0 AND error_code IS NOT NULL ORDER BY at LIMIT 5000) oldest
    WHERE coalesce(all_failures, 1) <= $2))
