-- Replaces encrypted response bodies. It skips a row that is locked, or has changed since it was read, so an erased
-- body stays erased.
UPDATE hookrail.attempts a SET response = given.after
FROM unnest($1, $2, $3, $4, $5) given (subscription, at, write, before, after), LATERAL (
    SELECT b.ctid AS row_ctid FROM hookrail.attempts b
    WHERE (b.subscription, b.at, b.write, b.response) = (given.subscription, given.at, given.write, given.before)
    FOR NO KEY UPDATE SKIP LOCKED) found
WHERE a.ctid = found.row_ctid
