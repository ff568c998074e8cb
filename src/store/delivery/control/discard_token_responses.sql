-- Replaces each failure with the code auth by the bare reason $2, in the subscription $1, its lanes and its resend.
WITH of_lanes AS (
    UPDATE hookrail.lagging SET reason = $2, failure_kind = NULL WHERE subscription = $1 AND error_code = 'auth'
), of_resend AS (
    UPDATE hookrail.resends SET reason = $2, failure_kind = NULL WHERE subscription = $1 AND error_code = 'auth'
)
UPDATE hookrail.progress SET reason = $2, failure_kind = NULL WHERE subscription = $1 AND error_code = 'auth'
