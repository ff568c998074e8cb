-- Feeds: their lock, their heads, and appending to them.

-- Takes the lock that is needed to assign sequences. It is held until the commit is on disk, whatever the database's
-- synchronous_commit. Otherwise, after a crash, an id that was already sent could be given to another event.
CREATE FUNCTION hookrail.lock_feeds() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1752133483, 2);
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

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
    INSERT INTO hookrail.feeds SELECT name, new_head, 0, 'epoch' WHERE NOT EXISTS (SELECT FROM hookrail.feed(name));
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

-- What events.scoped_idempotency_key becomes when its event is erased, since an idempotency key may name a person. Unlike the plain
-- form, it has no slash.
CREATE FUNCTION hookrail.erased_idempotency_key(scoped_idempotency_key text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(scoped_idempotency_key, 'UTF8')), 'hex')
$$;

-- Appends drafts to their feeds, in order. The caller holds hookrail.lock_feeds(). Each draft gets a verdict:
-- 0 means appended, and `sequences` and `timestamps` list these drafts.
-- 1 means a duplicate of the event whose sequence is in `kept`.
-- 2 means that its idempotency key was used with other content.
-- 3 means that another draft of the same request got a 2.
CREATE FUNCTION hookrail.append(
    drafts hookrail.new_event[], OUT verdicts integer[], OUT kept bigint[], OUT sequences bigint[], OUT timestamps timestamptz[]
) LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(drafts) d WHERE d.idempotency_key IS NOT NULL) THEN
        WITH keyed AS MATERIALIZED (
            SELECT d.ordinality AS n, d.request, d.repository || '/' || d.idempotency_key AS scoped_idempotency_key,
                   CASE WHEN d.idempotency_key IS NOT NULL
                        THEN hookrail.digest(d.action, d.artifact_id, d.detail, d.project, d.data, d.key, d.list_length) END AS digest
            FROM unnest(drafts) WITH ORDINALITY d
        ), judged AS (
            SELECT k.n, k.request, coalesce(first.sequence, 0) AS sequence, CASE
                WHEN k.scoped_idempotency_key IS NULL OR (first.sequence IS NULL AND row_number() OVER twins = 1) THEN 0
                -- An erased event keeps only the start of its digest.
                WHEN substr(k.digest, 1, coalesce(length(first.digest), 32)) = coalesce(first.digest, first_value(k.digest) OVER twins) THEN 1
                ELSE 2 END AS verdict
            FROM keyed k
            LEFT JOIN LATERAL (SELECT e.sequence, e.digest FROM hookrail.events e
                               WHERE e.scoped_idempotency_key IN (k.scoped_idempotency_key, hookrail.erased_idempotency_key(k.scoped_idempotency_key)) LIMIT 1) first ON true
            WINDOW twins AS (PARTITION BY k.scoped_idempotency_key ORDER BY k.n)
        )
        SELECT array_agg(CASE WHEN verdict <> 2 AND request IS NOT NULL AND worst = 2 THEN 3 ELSE verdict END ORDER BY n),
               array_agg(sequence ORDER BY n)
        INTO verdicts, kept
        FROM (SELECT *, max(verdict) OVER (PARTITION BY request) AS worst FROM judged) requests;
    ELSE
        verdicts := array_fill(0, ARRAY[cardinality(drafts)]);
        kept := array_fill(0::bigint, ARRAY[cardinality(drafts)]);
    END IF;

    WITH numbered AS (
        SELECT d.*, row_number() OVER feed AS nth, lead(1) OVER feed IS NULL AS is_last
        FROM ROWS FROM (unnest(drafts), unnest(verdicts)) WITH ORDINALITY
            d (request, published_at, repository, action, artifact_id, detail, project, idempotency_key, data, key, list_length, verdict, n)
        WHERE d.verdict = 0
        WINDOW feed AS (PARTITION BY d.repository ORDER BY d.n)
    ), placed AS MATERIALIZED (
        SELECT d.*, f.row_ctid, coalesce(f.total, 0) + d.nth AS ordinal,
               greatest(f.head, (SELECT m.sequence_floor FROM hookrail.meta m WHERE m.only_row)) + d.nth AS sequence,
               -- When it was published, or a microsecond after the event before it if that is later.
               greatest(f.stamped_at, d.earliest) + d.nth * interval '1 microsecond' AS stamped_at
        FROM (SELECT *, max(published_at - nth * interval '1 microsecond')
                            OVER (PARTITION BY repository ORDER BY n ROWS UNBOUNDED PRECEDING) AS earliest
              FROM numbered) d
        LEFT JOIN LATERAL hookrail.feed(d.repository) f ON true
    ), appended AS (
        INSERT INTO hookrail.events (sequence, ordinal, stamped_at, repository, action, artifact_id, detail, project, scoped_idempotency_key, digest, data, key)
        SELECT sequence, ordinal, stamped_at, repository, action, artifact_id, detail, project,
               repository || '/' || idempotency_key,
               CASE WHEN idempotency_key IS NOT NULL THEN hookrail.digest(action, artifact_id, detail, project, data, key, list_length) END,
               data, key
        FROM placed
    ), raised AS (
        UPDATE hookrail.feeds f SET head = p.sequence, total = p.ordinal, stamped_at = p.stamped_at, moved = DEFAULT
        FROM placed p WHERE p.is_last AND f.ctid = p.row_ctid
    ), begun AS (
        INSERT INTO hookrail.feeds
        SELECT repository, sequence, ordinal, stamped_at FROM placed WHERE is_last AND row_ctid IS NULL
    )
    SELECT coalesce(array_agg(sequence ORDER BY n), '{}'), array_agg(stamped_at ORDER BY n) INTO sequences, timestamps FROM placed;
END $$;
