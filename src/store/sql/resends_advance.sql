-- The resend $2 of the subscription $1 is done with the event $3, which was delivered if $4 is 1.
UPDATE hookrail.resends
SET cursor = $3, delivered = delivered + $4, failed = failed + 1 - $4,
    failing_sequence = NULL, error_code = NULL, reason = NULL, next_attempt_at = NULL
WHERE subscription = $1 AND id = $2
