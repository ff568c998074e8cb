-- Deletes up to 5000 events and about 32 MiB from the feed $1: those after the sequence $2, up to $3, and published
-- before $4. The data of parked events moves to hookrail.parked_data. Returns the last deleted event, if any.
WITH gone AS (
    DELETE FROM hookrail.events WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, stamped_at, sum(coalesce(octet_length(data), 0)) OVER (ORDER BY sequence) AS bytes
            FROM hookrail.events WHERE repository = $1 AND sequence > $2 AND sequence <= $3 ORDER BY sequence LIMIT 5000) first
        WHERE stamped_at < $4 AND bytes <= 33554432))
    RETURNING sequence, stamped_at, data
), kept AS (
    INSERT INTO hookrail.parked_data SELECT $1, sequence, data FROM gone WHERE data IS NOT NULL AND sequence IN (
        SELECT p.sequence FROM hookrail.subscriptions s, LATERAL (
            SELECT sequence FROM hookrail.parked
            WHERE subscription = s.key AND sequence > $2 AND sequence <= (SELECT max(sequence) FROM gone) OFFSET 0) p
        WHERE s.repository = $1) IS TRUE
)
SELECT max(sequence) AS sequence, max(stamped_at) AS stamped_at FROM gone HAVING count(*) > 0
