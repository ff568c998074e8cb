-- Erases the content of the events $2 of the feed $1. Two bytes of the digest are kept: enough to tell a duplicate
-- publish from other content, and too few to guess the content from.
UPDATE hookrail.events
SET erased = true, artifact_id = NULL, detail = NULL, project = NULL, key = NULL, data = NULL, digest = substr(digest, 1, 2),
    once = hookrail.erased_idempotency_key(once)
WHERE repository = $1 AND sequence = ANY ($2) AND NOT erased
