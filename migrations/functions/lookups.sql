-- Finding events by time, and attempts by event.

-- Returns the last sequence of a feed that was published before `moment`. If no such event is kept, it returns the last
-- trimmed sequence. Timestamps rise with sequences, so this is a binary search on the primary key.
CREATE FUNCTION hookrail.last_before(name text, moment timestamptz) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    low bigint := coalesce((SELECT t.through FROM hookrail.trims t WHERE t.repository = name), 0);
    high bigint := coalesce((SELECT head FROM hookrail.feed(name)), 0);
    middle bigint;
    probe record;
BEGIN
    WHILE low < high LOOP
        middle := low + (high - low) / 2;
        SELECT e.sequence, e.stamped_at INTO probe FROM hookrail.events e
        WHERE e.repository = name AND e.sequence > middle ORDER BY e.sequence LIMIT 1;
        IF probe.stamped_at < moment THEN
            low := probe.sequence;
        ELSE
            high := middle;
        END IF;
    END LOOP;
    RETURN low;
END $$;

-- Returns the attempts of a subscription whose range of sequences overlaps low..high. The index attempts_by_sequence
-- groups attempts by the number of hex digits in the width of their range. An attempt with n digits starts less than
-- 16^n before its end, so each group needs only one short index scan.
CREATE FUNCTION hookrail.attempts_overlapping(key bigint, low bigint, high bigint) RETURNS SETOF hookrail.attempts
LANGUAGE sql STABLE AS $$
    SELECT found.*
    FROM (SELECT coalesce(length(to_hex(nullif(a.last_sequence - a.sequence, 0))), 0) AS width FROM hookrail.attempts a
          WHERE a.subscription = key ORDER BY 1 DESC LIMIT 1) widest,
    generate_series(0, least(widest.width, 15)) digits,
    LATERAL (
        SELECT * FROM hookrail.attempts a
        WHERE a.subscription = key AND coalesce(length(to_hex(nullif(a.last_sequence - a.sequence, 0))), 0) = digits
          AND a.sequence > low - (1::bigint << 4 * digits) AND a.sequence <= high AND coalesce(a.last_sequence, a.sequence) >= low
        OFFSET 0) found
$$;

-- The attempts of a subscription that carried an event, alone or in a batch. An attempt with no format is from schema
-- version 1, which did not record what a batch left out. Its first and last events are certain, and those between them
-- count if `if_unrecorded` is true.
CREATE FUNCTION hookrail.attempts_with(key bigint, event bigint, if_unrecorded boolean) RETURNS SETOF hookrail.attempts
LANGUAGE sql STABLE AS $$
    SELECT * FROM hookrail.attempts_overlapping(key, event, event) a
    WHERE CASE WHEN a.sequences IS NOT NULL THEN event = ANY (a.sequences)
               WHEN a.format IS NOT NULL THEN true
               ELSE if_unrecorded OR event IN (a.sequence, a.last_sequence) END
$$;

-- Gives the present time to the first `most` events of a feed that are stamped in the future, and returns how many it
-- found. Timestamps still rise with sequences afterwards. Once none is left, later events get their true times again.
CREATE FUNCTION hookrail.restamp(name text, most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    last_right bigint;
    start timestamptz;
    mended integer;
BEGIN
    PERFORM hookrail.lock_feeds();
    PERFORM FROM hookrail.progress p WHERE p.subscription = ANY (ARRAY(SELECT s.key FROM hookrail.subscriptions s WHERE s.repository = name))
    ORDER BY p.subscription FOR NO KEY UPDATE;
    -- The margin leaves out what the previous call stamped.
    last_right := hookrail.last_before(name, clock_timestamp() + interval '1 s');
    start := greatest(clock_timestamp(), (SELECT e.stamped_at FROM hookrail.events e WHERE e.repository = name AND e.sequence = last_right));
    WITH wrong AS (
        SELECT e.sequence, start + row_number() OVER (ORDER BY e.sequence) * interval '1 microsecond' AS stamped_at
        FROM hookrail.events e WHERE e.repository = name AND e.sequence > last_right ORDER BY e.sequence LIMIT most
    ), parked AS (
        UPDATE hookrail.parked p SET stamped_at = w.stamped_at FROM hookrail.subscriptions s, wrong w
        WHERE s.repository = name AND (p.subscription, p.sequence) = (s.key, w.sequence)
    )
    UPDATE hookrail.events e SET stamped_at = w.stamped_at FROM wrong w WHERE e.repository = name AND e.sequence = w.sequence;
    GET DIAGNOSTICS mended = ROW_COUNT;
    IF mended < most THEN
        UPDATE hookrail.feeds f SET stamped_at = start + mended * interval '1 microsecond', moved = DEFAULT WHERE f.repository = name;
    END IF;
    RETURN mended;
END $$;
