-- Deletes the sessions of the token $1, except for the $2 that end last. A row that another sign-in has locked is left
-- for the next time, so that two sign-ins cannot deadlock.
DELETE FROM hookrail.sign_ins WHERE hash = ANY (ARRAY(
    SELECT hash FROM hookrail.sign_ins
    WHERE hash = ANY (ARRAY(SELECT hash FROM hookrail.sign_ins WHERE token_hash = $1 AND NOT is_link
                            ORDER BY expires_at DESC OFFSET $2))
    FOR UPDATE SKIP LOCKED))
