-- Replaces encrypted endpoints. It skips a row that is locked, or was edited since it was read.
UPDATE hookrail.subscriptions s SET endpoint = given.after
FROM unnest($1, $2, $3) given (key, before, after), LATERAL (
    SELECT t.ctid AS row_ctid FROM hookrail.subscriptions t WHERE (t.key, t.endpoint) = (given.key, given.before)
    FOR NO KEY UPDATE SKIP LOCKED) found
WHERE s.ctid = found.row_ctid
