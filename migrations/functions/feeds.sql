-- Feeds: their lock, their heads, and appending to them.

-- Takes the lock that is needed to assign sequences. It is held until the commit is on disk, whatever the database's
-- synchronous_commit. Otherwise, after a crash, an id that was already sent could be given to another event.
CREATE FUNCTION hookrail.lock_feeds() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({feeds_lock});
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Returns a feed's row. Ordering by `head` finds the live row version first, however many dead ones there are.
CREATE FUNCTION hookrail.feed(name text)
RETURNS TABLE (row_ctid tid, head bigint, total bigint, stamped_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT f.ctid, f.head, f.total, f.stamped_at FROM hookrail.feeds f
    WHERE f.repository = name COLLATE "C" ORDER BY f.head DESC LIMIT 1
$$;

-- Makes the next sequence at least head + 1, and returns the head that the feed then has.
CREATE FUNCTION hookrail.advance(name text, new_head bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hookrail.lock_feeds();
    SELECT greatest(new_head, m.sequence_floor) INTO new_head FROM hookrail.meta m WHERE m.only_row;
    UPDATE hookrail.feeds SET head = new_head, moved = DEFAULT WHERE repository = name AND head < new_head;
    INSERT INTO hookrail.feeds (repository, head, total, stamped_at)
    SELECT name, new_head, 0, 'epoch' WHERE NOT EXISTS (SELECT FROM hookrail.feed(name));
    RETURN (SELECT head FROM hookrail.feed(name));
END $$;

-- A draft: an event without a sequence. Drafts with one `request` go in together or not at all. `list_length` is set if
-- one idempotency key covers the draft's whole list.
CREATE TYPE hookrail.new_event AS (
    request integer, published_at timestamptz, repository text COLLATE "C", action text,
    artifact_id text, detail text, project text, idempotency_key text COLLATE "C", data text, key text, list_length integer
);

-- Hashes an event's content. Digests are stored, so a null key or list length is left out to keep older ones valid.
CREATE FUNCTION hookrail.digest(action text, artifact_id text, detail text, project text, data text, key text, list_length integer)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(concat(ARRAY[action, artifact_id, detail, project, data] || array_remove(ARRAY[key], NULL), list_length), 'UTF8'))
$$;

-- events.once holds the scoped idempotency key, '<repository>/<idempotency key>'. This is what it becomes when its event
-- is erased, since an idempotency key may name a person. Unlike the plain form, it has no slash.
CREATE FUNCTION hookrail.erased_idempotency_key(scoped_key text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(scoped_key, 'UTF8')), 'hex')
$$;

-- Gives each draft a verdict, as `Verdict` in src/store/feed/sequencing.rs reads it:
--
-- 'new': it is to be appended.
-- 'duplicate': it repeats an event, whose sequence is in `originals`.
-- 'conflict': its idempotency key was used with other content.
-- 'withheld': another draft of the same request is a conflict.
CREATE FUNCTION hookrail.check_idempotency_keys(drafts hookrail.new_event[], OUT verdicts text[], OUT originals bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    WITH keyed AS MATERIALIZED (
        SELECT d.ordinality AS draft_number, d.request, d.repository || '/' || d.idempotency_key AS scoped_key,
               CASE WHEN d.idempotency_key IS NOT NULL
                    THEN hookrail.digest(d.action, d.artifact_id, d.detail, d.project, d.data, d.key, d.list_length) END AS digest
        FROM unnest(drafts) WITH ORDINALITY d
    ), judged AS (
        SELECT k.draft_number, k.request, coalesce(stored.sequence, 0) AS original, CASE
            WHEN k.scoped_key IS NULL THEN 'new'
            WHEN stored.sequence IS NULL THEN CASE
                WHEN row_number() OVER same_key = 1 THEN 'new'
                WHEN k.digest = first_value(k.digest) OVER same_key THEN 'duplicate'
                ELSE 'conflict' END
            -- An erased event keeps only the start of its digest.
            WHEN substr(k.digest, 1, length(stored.digest)) = stored.digest THEN 'duplicate'
            ELSE 'conflict' END AS verdict
        FROM keyed k
        LEFT JOIN LATERAL (
            SELECT e.sequence, e.digest FROM hookrail.events e
            WHERE e.once IN (k.scoped_key, hookrail.erased_idempotency_key(k.scoped_key)) LIMIT 1
        ) stored ON true
        WINDOW same_key AS (PARTITION BY k.scoped_key ORDER BY k.draft_number)
    ), by_request AS (
        SELECT *, request IS NOT NULL AND bool_or(verdict = 'conflict') OVER (PARTITION BY request) AS request_has_conflict
        FROM judged
    )
    SELECT array_agg(CASE WHEN request_has_conflict AND verdict <> 'conflict' THEN 'withheld' ELSE verdict END ORDER BY draft_number),
           array_agg(original ORDER BY draft_number)
    INTO verdicts, originals FROM by_request;
END $$;

-- Appends drafts to their feeds, in order. The caller holds hookrail.lock_feeds(). `verdicts` and `originals` are those
-- of hookrail.check_idempotency_keys. `sequences` and `timestamps` list only the drafts that were new.
CREATE FUNCTION hookrail.append(
    drafts hookrail.new_event[], OUT verdicts text[], OUT originals bigint[], OUT sequences bigint[], OUT timestamps timestamptz[]
) LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(drafts) d WHERE d.idempotency_key IS NOT NULL) THEN
        SELECT c.verdicts, c.originals INTO verdicts, originals FROM hookrail.check_idempotency_keys(drafts) c;
    ELSE
        verdicts := array_fill('new'::text, ARRAY[cardinality(drafts)]);
        originals := array_fill(0::bigint, ARRAY[cardinality(drafts)]);
    END IF;

    WITH numbered AS (
        SELECT d.*, row_number() OVER feed AS nth, lead(1) OVER feed IS NULL AS is_last
        FROM ROWS FROM (unnest(drafts), unnest(verdicts)) WITH ORDINALITY
            d (request, published_at, repository, action, artifact_id, detail, project, idempotency_key, data, key, list_length,
               verdict, draft_number)
        WHERE d.verdict = 'new'
        WINDOW feed AS (PARTITION BY d.repository ORDER BY d.draft_number)
    ), sequenced AS MATERIALIZED (
        SELECT d.*, f.row_ctid AS feed_ctid, coalesce(f.total, 0) + d.nth AS ordinal,
               greatest(f.head, (SELECT m.sequence_floor FROM hookrail.meta m WHERE m.only_row)) + d.nth AS sequence,
               -- When it was published, or a microsecond after the event before it if that is later.
               greatest(f.stamped_at, d.earliest) + d.nth * interval '1 microsecond' AS stamped_at
        FROM (SELECT *, max(published_at - nth * interval '1 microsecond')
                            OVER (PARTITION BY repository ORDER BY draft_number ROWS UNBOUNDED PRECEDING) AS earliest
              FROM numbered) d
        LEFT JOIN LATERAL hookrail.feed(d.repository) f ON true
    ), insert_events AS (
        INSERT INTO hookrail.events
            (sequence, ordinal, stamped_at, repository, action, artifact_id, detail, project, data, key, once, digest)
        SELECT sequence, ordinal, stamped_at, repository, action, artifact_id, detail, project, data, key,
               repository || '/' || idempotency_key,
               CASE WHEN idempotency_key IS NOT NULL THEN hookrail.digest(action, artifact_id, detail, project, data, key, list_length) END
        FROM sequenced
    ), move_heads AS (
        UPDATE hookrail.feeds f SET head = s.sequence, total = s.ordinal, stamped_at = s.stamped_at, moved = DEFAULT
        FROM sequenced s WHERE s.is_last AND f.ctid = s.feed_ctid
    ), insert_new_feeds AS (
        INSERT INTO hookrail.feeds (repository, head, total, stamped_at)
        SELECT repository, sequence, ordinal, stamped_at FROM sequenced WHERE is_last AND feed_ctid IS NULL
    )
    SELECT coalesce(array_agg(sequence ORDER BY draft_number), '{}'), array_agg(stamped_at ORDER BY draft_number)
    INTO sequences, timestamps FROM sequenced;
END $$;
