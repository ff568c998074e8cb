-- Moves the bulk resend $2 of the subscription $1 past the event $3. $4 is 1 if the event was delivered, and 0 if not.
UPDATE hookrail.resends
SET cursor = $3, delivered = delivered + $4, failed = failed + 1 - $4,
    failing_sequence = NULL, error_code = NULL, reason = NULL, failure_kind = NULL, next_attempt_at = NULL
WHERE subscription = $1 AND id = $2
