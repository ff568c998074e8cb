-- Moving committed events from the inbox to their feeds.

-- The inbox rows that were committed after the snapshot `seen`; with none, all. Only the rows of
-- transactions that have ended since are visited, so the cost does not grow with dead rows.
CREATE FUNCTION hookrail.arrivals(seen pg_snapshot) RETURNS TABLE (repository text, id bigint) LANGUAGE sql STABLE AS $$
    SELECT i.repository, i.id FROM hookrail.inbox i
    WHERE i.xid >= coalesce(pg_snapshot_xmax(seen), '0')
      -- Rows restored from a dump carry another cluster's transaction ids.
      AND i.xid < CASE WHEN seen IS NULL THEN '9223372036854775807' ELSE pg_snapshot_xmax(pg_current_snapshot()) END
    UNION ALL
    SELECT ended.* FROM pg_snapshot_xip(seen) was_open,
        LATERAL (SELECT i.repository, i.id FROM hookrail.inbox i WHERE i.xid = was_open OFFSET 0) ended
    WHERE pg_visible_in_snapshot(was_open, pg_current_snapshot())
    OFFSET 0
$$;

-- Removes a step's worth of rows from the inbox, shared equally among the repositories that have any, and returns them
-- as drafts. `waiting`, `waiting_from` and `waiting_to` give each repository's range of ids that earlier steps saw but
-- did not take.
CREATE FUNCTION hookrail.take_from_inbox(
    INOUT seen pg_snapshot, INOUT waiting text[], INOUT waiting_from bigint[], INOUT waiting_to bigint[],
    OUT drafts hookrail.new_event[]
) LANGUAGE plpgsql AS $$
DECLARE
    max_rows CONSTANT bigint := 5000;
    -- The row that crosses this limit is still taken.
    max_bytes CONSTANT bigint := 16 * 1024 * 1024;
BEGIN
    -- This is one statement, so that the snapshot that it returns is the one by which it found the rows.
    WITH id_ranges AS (
        SELECT repository, min(low) AS low, max(high) AS high, row_number() OVER (ORDER BY min(low)) AS turn,
               greatest(max_rows / count(*) OVER (), 1) AS share
        FROM (SELECT a.repository COLLATE "C", a.id, a.id FROM hookrail.arrivals(seen) a
              UNION ALL SELECT * FROM unnest(waiting, waiting_from, waiting_to)) found (repository, low, high)
        GROUP BY repository
    ), candidates AS (
        SELECT r.repository, r.high, c.row_ctid, c.id,
               c.nth <= r.share AND sum(c.bytes) OVER (ORDER BY c.nth, c.id) - c.bytes < max_bytes AS is_taken
        FROM id_ranges r, LATERAL (
            SELECT i.ctid AS row_ctid, i.id, row_number() OVER (ORDER BY i.id) AS nth,
                   coalesce(octet_length(i.data), 0) + coalesce(octet_length(i.artifact_id), 0)
                       + coalesce(octet_length(i.detail), 0) + coalesce(octet_length(i.project), 0) AS bytes
            FROM hookrail.inbox i WHERE i.repository = r.repository AND i.id BETWEEN r.low AND r.high
            ORDER BY i.id LIMIT r.share + 1) c
        WHERE r.turn <= max_rows
    ), taken AS (
        DELETE FROM hookrail.inbox WHERE ctid = ANY (ARRAY(SELECT row_ctid FROM candidates WHERE is_taken)) RETURNING *
    ), remaining AS (
        SELECT repository, min(id) AS low, high FROM candidates WHERE NOT is_taken GROUP BY repository, high
        UNION ALL SELECT repository, low, high FROM id_ranges WHERE turn > max_rows
    )
    SELECT pg_current_snapshot(),
           coalesce(array_agg(repository), '{}'),
           coalesce(array_agg(low), '{}'),
           coalesce(array_agg(high), '{}'),
           (SELECT array_agg(ROW(
                NULL, -- request
                -- A time in the future comes from a clock that was wrong.
                least(t.published_at, statement_timestamp()),
                t.repository, t.action, t.artifact_id, t.detail, t.project,
                -- An empty idempotency key is no key.
                nullif(t.idempotency_key, ''),
                t.data, t.key,
                NULL -- list_length
            )::hookrail.new_event ORDER BY t.id) FROM taken t)
    INTO seen, waiting, waiting_from, waiting_to, drafts FROM remaining;
END $$;

-- Runs one step of a worker's sequencer. It moves inbox rows to their feeds, appends the `offered` drafts of each
-- repository that has no rows left waiting, and reports the heads that moved. It is one statement, so the feeds' lock
-- is never held while the server waits for a worker. The caller passes the INOUT values to the next step.
--
-- `verdicts`, `originals`, `sequences` and `timestamps` are what hookrail.append returned for the offered drafts.
-- `is_stale` means that the database has restarted or changed since hookrail.examine returned `server_start`. Nothing
-- was done then.
CREATE FUNCTION hookrail.step(
    server_start text, INOUT seen pg_snapshot, INOUT waiting text[], INOUT waiting_from bigint[], INOUT waiting_to bigint[],
    INOUT last_move bigint, INOUT change_count bigint, offered hookrail.new_event[],
    OUT verdicts text[], OUT originals bigint[], OUT sequences bigint[], OUT timestamps timestamptz[], OUT published integer,
    OUT conflict_repositories text[], OUT conflict_keys text[],
    OUT moved_repositories text[], OUT moved_heads bigint[], OUT is_stale boolean
) LANGUAGE plpgsql AS $$
DECLARE
    snapshot pg_snapshot;
    inbox_has_rows boolean;
    taken hookrail.new_event[];
    from_inbox record;
BEGIN
    published := 0;
    -- This is one statement, so that all three go by the same snapshot.
    SELECT pg_current_snapshot(),
           cardinality(waiting) > 0 OR EXISTS (SELECT FROM hookrail.arrivals(seen)),
           (server_start = (SELECT s.id FROM hookrail.current_server_start s)
               AND (seen IS NULL OR pg_snapshot_xmax(pg_current_snapshot()) >= pg_snapshot_xmax(seen))) IS NOT TRUE
    INTO snapshot, inbox_has_rows, is_stale;
    IF is_stale THEN
        RETURN;
    END IF;

    IF inbox_has_rows OR cardinality(offered) > 0 THEN
        PERFORM hookrail.lock_feeds();
    END IF;
    IF inbox_has_rows THEN
        SELECT t.seen, t.waiting, t.waiting_from, t.waiting_to, t.drafts INTO seen, waiting, waiting_from, waiting_to, taken
        FROM hookrail.take_from_inbox(seen, waiting, waiting_from, waiting_to) t;
    ELSE
        seen := snapshot;
    END IF;
    IF taken IS NOT NULL THEN
        from_inbox := hookrail.append(taken);
        published := cardinality(from_inbox.sequences);
        IF 'conflict' = ANY (from_inbox.verdicts) THEN
            -- The keys go to the log, so they are cut short.
            SELECT array_agg(d.repository), array_agg(left(d.idempotency_key, 128)) INTO conflict_repositories, conflict_keys
            FROM ROWS FROM (unnest(taken), unnest(from_inbox.verdicts))
                d (request, published_at, repository, action, artifact_id, detail, project, idempotency_key, data, key, list_length,
                   verdict)
            WHERE d.verdict = 'conflict';
        END IF;
    END IF;

    IF cardinality(waiting) > 0 THEN
        offered := ARRAY(SELECT d FROM unnest(offered) d WHERE d.repository <> ALL (waiting));
    END IF;
    IF cardinality(offered) > 0 THEN
        SELECT a.verdicts, a.originals, a.sequences, a.timestamps INTO verdicts, originals, sequences, timestamps
        FROM hookrail.append(offered) a;
        published := published + cardinality(sequences);
        IF published = 0 AND 'duplicate' = ANY (verdicts) THEN
            -- A duplicate is acknowledged too, so its original must be durable. The original's commit may not have
            -- reached a synchronous standby, since a cancel request ends that wait and leaves it committed locally.
            -- This no-op write makes the present commit wait for the standby.
            UPDATE hookrail.feeds f SET head = f.head
            WHERE f.ctid = (SELECT row_ctid FROM hookrail.feed((offered[array_position(verdicts, 'duplicate')]).repository));
        END IF;
    END IF;

    -- feeds.moved is drawn from one sequence each time that any head moves.
    SELECT array_agg(f.repository), array_agg(f.head), coalesce(max(f.moved), last_move)
    INTO moved_repositories, moved_heads, last_move FROM hookrail.feeds f WHERE f.moved > last_move;
    -- This is read last, so that change_count covers every change that was made before any of these events.
    SELECT m.change_count INTO change_count FROM hookrail.meta m WHERE m.only_row;
END $$;
