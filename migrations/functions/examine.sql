-- What a worker does when it starts, and whenever the row of hookrail.current_server_start is not the one that it knows.

-- Decides whether a server that has restarted is proven to have kept every sequence that was assigned. Its files may
-- be older ones, and nothing in them tells. `witness` is what the worker can add, beyond the fact that the database has
-- all that it saw:
--
-- 'private': the server lives in the worker's root. That counts if the root has delivered for this installation.
-- 'stopped': the root's last worker stopped cleanly, after all others, and saw the given counters.
-- 'running': the worker ran before the restart. It may have missed what the others did, so each of them must vouch too.
--            The result is null until they have.
CREATE FUNCTION hookrail.proves_continuity(
    witness text, worker bigint, known_installations text[], seen_move bigint, seen_changes bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    stored hookrail.meta;
BEGIN
    SELECT * INTO stored FROM hookrail.meta m WHERE m.only_row;
    IF NOT EXISTS (SELECT FROM hookrail.feeds) AND NOT EXISTS (SELECT FROM hookrail.subscriptions) THEN
        -- It is as good as a new database, whose sequences start at 1.
        RETURN true;
    ELSIF witness = 'private' THEN
        RETURN stored.installation = ANY (known_installations);
    ELSIF witness = 'stopped' THEN
        RETURN stored.change_count = seen_changes AND hookrail.last_move() = seen_move;
    ELSIF witness = 'running' THEN
        -- The row of meta is locked before any worker's row, as everywhere else.
        PERFORM FROM hookrail.meta m WHERE m.only_row FOR UPDATE;
        UPDATE hookrail.workers w SET vouched_for = pg_postmaster_start_time() WHERE w.id = worker;
        IF NOT FOUND THEN
            RETURN false;
        ELSIF EXISTS (SELECT FROM hookrail.workers w WHERE w.vouched_for IS DISTINCT FROM pg_postmaster_start_time()) THEN
            RETURN NULL;
        END IF;
        RETURN true;
    END IF;
    RETURN false;
END $$;

-- Fails unless the schema is complete, and has the version that the worker runs.
CREATE FUNCTION hookrail.require_schema(version integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF version <> hookrail.schema_version() THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the schema has version %s, and this worker runs version %s: restart it with the newest Hookrail',
            hookrail.schema_version(), version);
    -- A restore creates the foreign keys last, so a missing one means that it has not finished.
    ELSIF NOT EXISTS (SELECT FROM hookrail.meta m WHERE m.only_row)
        OR NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = 'hookrail.parked'::regclass AND contype = 'f') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'the schema hookrail is incomplete: let its restore finish, or run `hookrail migrate` if it was emptied';
    END IF;
END $$;

-- Records the address and the admin token of a worker that delivers, by which hookrail.diagnose tells the original's
-- workers from those of a copy.
CREATE FUNCTION hookrail.remember_worker(address bigint, admin_token bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    max_remembered CONSTANT integer := 20;
BEGIN
    UPDATE hookrail.meta m SET addresses = (address || m.addresses)[:max_remembered]
    WHERE m.only_row AND address <> ALL (m.addresses);
    UPDATE hookrail.meta m SET admin_tokens = (admin_token || m.admin_tokens)[:max_remembered]
    WHERE m.only_row AND admin_token <> ALL (m.admin_tokens);
END $$;

-- Checks for a discontinuity, and raises the floor unless there is proven to be none. The new identity, the floor and
-- the copy hold are stored in one transaction, since the next worker sees no difference once the identity is stored.
-- The worker passes the floor, the move and the count of changes that it or its root saw last.
--
-- It returns no row while other workers have yet to vouch, if `may_wait`. `found_discontinuity` says whether this call
-- raised the floor, and `is_intact` whether all that the worker saw is still true.
CREATE FUNCTION hookrail.examine(
    version integer, known_installations text[], address bigint, admin_token bigint, witness text, worker bigint,
    may_wait boolean, seen_floor bigint, seen_move bigint, seen_changes bigint
) RETURNS TABLE (
    server_start text, installation text, copy_hold boolean, sequence_floor bigint, last_discontinuity text, last_move bigint,
    change_count bigint, found_discontinuity boolean, is_intact boolean
) LANGUAGE plpgsql AS $$
DECLARE
    stored hookrail.meta;
    diagnosis record;
    discontinuity text;
    is_proven boolean;
BEGIN
    PERFORM hookrail.lock_feeds();
    PERFORM hookrail.require_schema(version);
    SELECT * INTO stored FROM hookrail.meta m WHERE m.only_row;

    diagnosis := hookrail.diagnose(known_installations, address, admin_token);
    IF diagnosis.discontinuity IS NOT NULL THEN
        discontinuity := diagnosis.discontinuity;
    ELSIF stored.sequence_floor < seen_floor
        OR (stored.sequence_floor = seen_floor AND (hookrail.last_move() < seen_move OR stored.change_count < seen_changes)) THEN
        -- The database has gone back in time, as to a disk snapshot that is only minutes old.
        discontinuity := 'recovery';
    ELSIF stored.installation IS NOT NULL AND stored.server_started_at IS DISTINCT FROM pg_postmaster_start_time() THEN
        is_proven := hookrail.proves_continuity(witness, worker, known_installations, seen_move, seen_changes);
        IF is_proven IS NULL AND may_wait THEN
            RETURN;
        ELSIF is_proven IS NOT TRUE THEN
            discontinuity := 'restart';
        END IF;
    END IF;

    IF discontinuity IS NOT NULL THEN
        PERFORM hookrail.raise_floor(discontinuity);
    END IF;
    IF discontinuity = 'restart' AND witness = 'running' THEN
        -- This worker goes on without joining again.
        UPDATE hookrail.meta m SET rejoined_at = clock_timestamp() WHERE m.only_row;
    END IF;
    IF discontinuity IS NOT NULL OR diagnosis.copy_hold <> stored.copy_hold OR NOT EXISTS (SELECT FROM hookrail.current_server_start) THEN
        PERFORM hookrail.store_identity(installation_id => stored.installation, has_copy_hold => diagnosis.copy_hold);
    END IF;
    IF NOT diagnosis.copy_hold THEN
        PERFORM hookrail.remember_worker(address, admin_token);
    END IF;

    RETURN QUERY
    SELECT s.id, m.installation, m.copy_hold, m.sequence_floor, m.last_discontinuity, hookrail.last_move(), m.change_count,
           discontinuity IS NOT NULL AS found_discontinuity,
           -- A jump that was made only for want of a proof has lost nothing that this worker saw before it.
           m.sequence_floor = seen_floor
               OR (m.last_discontinuity = 'restart' AND m.earlier_floor = seen_floor AND m.earlier_move >= seen_move) IS TRUE AS is_intact
    FROM hookrail.meta m, hookrail.server_start s WHERE m.only_row AND s.only_row;
END $$;
