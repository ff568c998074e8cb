-- Takes the content from the events $2 of the feed $1. Two bytes of the digest tell a repeat
-- of the publish from other content, and are too few to find the content by.
UPDATE hookrail.events
SET erased = true, artifact_id = NULL, detail = NULL, project = NULL, key = NULL, data = NULL, digest = substr(digest, 1, 2)
WHERE repository = $1 AND sequence = ANY ($2) AND NOT erased
