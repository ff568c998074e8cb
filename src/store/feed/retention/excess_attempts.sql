-- Returns the subscriptions that have attempts from before $1, and the tenant subscriptions that have more than $2
-- failures or repeats.
SELECT * FROM (
    SELECT key, (SELECT at < $1 FROM hookrail.attempts WHERE subscription = key ORDER BY at LIMIT 1) IS TRUE AS has_old,
           (SELECT p.all_failures - $2 FROM (
                SELECT all_failures FROM hookrail.attempts
                WHERE s.maker = 'tenant' AND subscription = key AND num_nulls(error_code) = 0 AND error_code IS NOT NULL
                ORDER BY at LIMIT 1) oldest
            WHERE coalesce(oldest.all_failures, 1) <= p.all_failures - $2) AS failures,
           (SELECT at FROM hookrail.attempts
            WHERE s.maker = 'tenant' AND p.successes > $2 AND subscription = key AND num_nulls(error_code) = 1
              AND trigger IS NOT NULL AND at > s.repeats_checked_to
            ORDER BY at DESC OFFSET $2 LIMIT 1) AS repeats
    FROM hookrail.subscriptions s CROSS JOIN hookrail.current_progress(key) p OFFSET 0) checked
WHERE has_old OR failures IS NOT NULL OR repeats IS NOT NULL
