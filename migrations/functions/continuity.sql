-- Detects that the database was promoted, recovered, restored, moved or copied since workers last used it. Such a
-- discontinuity may have lost events, and their ids must not be used again. A copy must not deliver at all: it is under
-- a copy hold until it is adopted. docs/restore.md lists the cases.

-- Returns a value that changes when the server restarts, the schema is migrated, or another database takes this one's
-- name.
CREATE FUNCTION hookrail.server_start_fingerprint() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT hookrail.schema_version()::text || ' ' || pg_relation_filepath('hookrail.server_start')
        || ' ' || extract(epoch FROM pg_postmaster_start_time())::text
$$;

-- Has a row until something happens that hookrail.examine must check. It is cheap enough for every step and heartbeat,
-- and neither proceeds without that row.
CREATE VIEW hookrail.current_server_start AS
SELECT s.id FROM hookrail.server_start s
WHERE s.only_row AND s.xmin = s.written_by AND s.fingerprint = hookrail.server_start_fingerprint();

-- Identifies the cluster, its timeline, its branch and the database objects. Some managed hosts deny the functions for
-- the first two, and only Neon has branches. A value that cannot be read is null, and is not compared.
CREATE FUNCTION hookrail.identity(OUT cluster text, OUT timeline text, OUT branch text, OUT objects text)
LANGUAGE plpgsql AS $$
BEGIN
    branch := nullif(current_setting('neon.timeline_id', true), '');
    BEGIN
        cluster := (pg_control_system()).system_identifier;
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    BEGIN
        -- pg_control_checkpoint() would show the old timeline for minutes after a promotion.
        timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    SELECT d.oid || ' ' || 'hookrail.events'::regclass::oid INTO objects FROM pg_database d WHERE d.datname = current_database();
END $$;

CREATE FUNCTION hookrail.last_heartbeat() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT greatest(m.last_heartbeat_at, (SELECT max(w.heartbeat_at) FROM hookrail.workers w)) FROM hookrail.meta m WHERE m.only_row
$$;

-- Rises each time that any feed's head moves.
CREATE FUNCTION hookrail.last_move() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(max(f.moved), 0) FROM hookrail.feeds f
$$;

-- Returns the discontinuity, if any, that can be seen since a worker last examined the database. `copy_hold` says
-- whether a worker would send nothing if it knows these installations, connects to this address and has this admin
-- token. It writes nothing.
CREATE FUNCTION hookrail.diagnose(
    known_installations text[], address bigint, admin_token bigint, OUT discontinuity text, OUT copy_hold boolean
) LANGUAGE plpgsql AS $$
DECLARE
    stored hookrail.meta;
    present record := hookrail.identity();
    knows_address boolean;
    knows_token boolean;
    is_recent boolean := hookrail.last_heartbeat() > clock_timestamp() - interval '10 minutes';
    -- Null if the table is empty.
    row_was_copied boolean := (SELECT s.xmin <> s.written_by FROM hookrail.server_start s WHERE s.only_row);
BEGIN
    SELECT * INTO stored FROM hookrail.meta m WHERE m.only_row;
    copy_hold := coalesce(stored.copy_hold, false);
    -- Each is null while nothing is remembered.
    knows_address := address = ANY (nullif(stored.addresses, '{}'));
    knows_token := ARRAY[admin_token] <@ nullif(stored.admin_tokens, '{}');
    IF stored.installation IS NULL THEN
        -- No worker of this version has run here. If the worker has delivered for another database, this one may
        -- replace it, and receivers have seen the low sequences.
        IF cardinality(known_installations) > 0 THEN
            discontinuity := 'restore';
        END IF;
        RETURN;
    ELSIF present.cluster <> stored.cluster OR present.objects <> stored.objects THEN
        discontinuity := 'restore';
        copy_hold := true;
    ELSIF present.timeline <> stored.timeline OR present.branch <> stored.branch THEN
        -- A cluster manager starts even a stopped primary as a standby, and promotes it. Its workers are the same.
        discontinuity := 'promotion';
        copy_hold := copy_hold OR (NOT is_recent AND (knows_address AND knows_token) IS NOT TRUE);
    ELSIF row_was_copied THEN
        -- The rows were loaded into the same tables, or else this is another cluster that hides its identifier.
        discontinuity := 'restore';
        IF present.cluster IS NULL THEN
            copy_hold := true;
        END IF;
    ELSIF NOT is_recent AND hookrail.last_heartbeat() < pg_postmaster_start_time() AND NOT knows_address THEN
        -- The server was started from old files, at an address that no worker has used: it is a clone of a disk. A
        -- server that is back after a power failure has kept its address.
        discontinuity := 'recovery';
        copy_hold := true;
    ELSIF row_was_copied IS NULL AND (NOT is_recent OR present.timeline IS NULL) THEN
        -- hookrail.server_start is unlogged, and is empty. A crash causes that and loses nothing. But so do a restored
        -- disk snapshot, and a promotion on a host that hides the timeline.
        discontinuity := 'recovery';
    END IF;

    IF stored.installation = ANY (known_installations) THEN
        copy_hold := false;
    ELSIF stored.server_started_at IS DISTINCT FROM pg_postmaster_start_time() AND NOT knows_address AND NOT knows_token THEN
        -- Another server and other workers: this is a branch or a clone, however fresh.
        discontinuity := coalesce(discontinuity, 'recovery');
        copy_hold := true;
    END IF;
END $$;

-- Raises the sequence behind a generated column to `value`, and returns its previous value. Logical replication copies
-- rows, but leaves those sequences at their start.
CREATE FUNCTION hookrail.raise_id_sequence(of_table regclass, of_column text, value bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    id_sequence regclass := pg_get_serial_sequence(of_table::text, of_column);
    last_given bigint := coalesce(pg_sequence_last_value(id_sequence), 0);
BEGIN
    IF last_given < value THEN
        PERFORM setval(id_sequence, value);
    END IF;
    RETURN last_given;
END $$;

-- If the inbox's id sequence is behind its rows, raises it. The rows that were published meanwhile get new ids, so that
-- they follow the restored ones.
CREATE FUNCTION hookrail.renumber_inbox() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    highest hookrail.inbox;
    last_given bigint;
    too_low hookrail.inbox;
BEGIN
    SELECT * INTO highest FROM hookrail.inbox i WHERE i.id = (SELECT max(id) FROM hookrail.inbox);
    last_given := hookrail.raise_id_sequence('hookrail.inbox', 'id', highest.id);
    IF last_given < highest.id THEN
        FOR too_low IN SELECT * FROM hookrail.inbox i WHERE i.id <= last_given AND i.published_at > highest.published_at ORDER BY i.id
        LOOP
            UPDATE hookrail.inbox i SET id = DEFAULT WHERE i.repository = too_low.repository AND i.id = too_low.id;
        END LOOP;
    END IF;
END $$;

-- Makes every new sequence greater than any that was assigned before the discontinuity. No record of the lost ones
-- survives, but no feed takes a million events a second, so the time in microseconds is above them all. That value also
-- differs between two restores of one backup, and stays below 2^53. The caller holds hookrail.lock_feeds().
CREATE FUNCTION hookrail.raise_floor(discontinuity text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- All times are in microseconds.
    one_second CONSTANT bigint := 1000000;
    present bigint := extract(epoch FROM clock_timestamp()) * one_second;
    last_heartbeat bigint := extract(epoch FROM hookrail.last_heartbeat()) * one_second;
BEGIN
    UPDATE hookrail.meta m
    SET sequence_floor = greatest(present, m.sequence_floor + one_second), last_discontinuity = discontinuity, rejoined_at = NULL,
        earlier_floor = m.sequence_floor, earlier_move = hookrail.last_move()
    WHERE m.only_row;
    PERFORM hookrail.raise_id_sequence('hookrail.feeds', 'moved', hookrail.last_move());
    PERFORM hookrail.raise_id_sequence('hookrail.commands', 'id', present);
    -- A worker may still remember the key of a subscription that was lost.
    PERFORM hookrail.raise_id_sequence('hookrail.subscriptions', 'key', present);

    -- A head that hookrail.advance has put ahead of the clock is raised by the lost time.
    UPDATE hookrail.feeds f SET head = f.head + one_second + coalesce(abs(present - last_heartbeat), 0), moved = DEFAULT
    WHERE f.head > least(present, last_heartbeat);
    PERFORM hookrail.renumber_inbox();
END $$;

-- Stores the database's identity, and replaces the row of hookrail.server_start, which every running worker notices.
-- A null `installation_id` makes a new one.
CREATE FUNCTION hookrail.store_identity(installation_id text, has_copy_hold boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE hookrail.meta m
    SET installation = coalesce(installation_id, gen_random_uuid()::text), copy_hold = has_copy_hold,
        cluster = i.cluster, timeline = i.timeline, branch = i.branch, objects = i.objects,
        server_started_at = pg_postmaster_start_time(), last_heartbeat_at = clock_timestamp(), change_count = m.change_count + 1
    FROM hookrail.identity() i WHERE m.only_row;
    DELETE FROM hookrail.server_start s WHERE s.only_row;
    INSERT INTO hookrail.server_start (fingerprint, written_by) VALUES (hookrail.server_start_fingerprint(), pg_current_xact_id()::xid);
END $$;

-- Makes this database an installation of its own. It gets a new id, or else a worker that ran one restore drill would
-- accept every later copy. The floor is always raised, to cover restores that cannot be detected.
CREATE FUNCTION hookrail.adopt() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hookrail.lock_feeds();
    PERFORM hookrail.raise_floor('adoption');
    PERFORM hookrail.store_identity(installation_id => NULL, has_copy_hold => false);
    UPDATE hookrail.meta m SET addresses = '{}', admin_tokens = '{}' WHERE m.only_row;
END $$;

-- Deletes everything that could reach the original's receivers and mailboxes, or let its users in. The events are kept.
CREATE FUNCTION hookrail.forget_original() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE hookrail.meta m SET key_check = NULL, old_key_check = NULL WHERE m.only_row;
    DELETE FROM hookrail.progress;
    DELETE FROM hookrail.subscriptions;
    DELETE FROM hookrail.parked_data;
    DELETE FROM hookrail.alerts;
    DELETE FROM hookrail.repository_settings;
    DELETE FROM hookrail.reports;
    DELETE FROM hookrail.mailboxes;
    DELETE FROM hookrail.sign_ins;
    DELETE FROM hookrail.submissions;
    DELETE FROM hookrail.tokens;
    TRUNCATE hookrail.attempts;
END $$;
