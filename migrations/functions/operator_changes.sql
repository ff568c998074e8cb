-- Tells the owners of subscriptions what an operator did. src/schedule/operator_change.rs has the other end.

-- Announces a change, which is an OperatorChange as JSON. The caller must have raised meta.change_count in this
-- transaction. The progress rows stay locked until that ends, and each owner's next save fails.
--
-- Nothing deletes a change when it is read, since a save must stay cheap. Instead, each call deletes the changes that an
-- owner has saved after, and replaces an earlier one that equals the new one. So a subscription has at most one row of
-- each kind, and one for each stuck lane that was skipped, however long it has no owner.
CREATE FUNCTION hookrail.announce(keys bigint[], new_change text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    kind CONSTANT text := new_change::json ->> 'kind';
BEGIN
    PERFORM FROM hookrail.progress p WHERE p.subscription = ANY (keys) ORDER BY p.subscription FOR NO KEY UPDATE;

    PERFORM set_config('hookrail.announcing', 'on', true);
    UPDATE hookrail.progress p SET revision = p.revision + 1 WHERE p.subscription = ANY (keys);
    PERFORM set_config('hookrail.announcing', '', true);

    INSERT INTO hookrail.operator_changes (subscription, change, revision, writes)
    SELECT p.subscription, new_change, p.revision, p.writes FROM hookrail.progress p WHERE p.subscription = ANY (keys)
    ON CONFLICT (subscription, change) DO UPDATE SET revision = excluded.revision, writes = excluded.writes;
    DELETE FROM hookrail.operator_changes c
    WHERE c.subscription = ANY (keys) AND c.change <> new_change
      AND c.writes < (SELECT p.writes FROM hookrail.current_progress(c.subscription) p);

    -- A worker of version 2 keeps its leases for some seconds after the migration. It would undo these two changes
    -- unless a counter tells it of them. Version 4 can drop this statement, `wakes` and `is_version_2`.
    IF kind IN ('cursor_moved', 'retry_now') THEN
        UPDATE hookrail.progress p
        SET epoch = p.epoch + (kind = 'cursor_moved')::integer, wakes = p.wakes + (kind = 'retry_now')::integer
        WHERE p.subscription = ANY (keys) AND (SELECT w.is_version_2 FROM hookrail.workers w WHERE w.id = p.owner);
    END IF;

    -- This makes each worker look at these subscriptions.
    INSERT INTO hookrail.changes (change_count, subscription)
    SELECT (SELECT m.change_count FROM hookrail.meta m WHERE m.only_row), unnest(keys) ON CONFLICT DO NOTHING;
END $$;

-- Returns the changes after the revision `known`, oldest first.
CREATE FUNCTION hookrail.operator_changes_after(key bigint, known bigint) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT c.change FROM hookrail.operator_changes c WHERE c.subscription = key AND c.revision > known ORDER BY c.revision);
END $$;

-- Only hookrail.announce may raise a revision, since an owner would overwrite a change that it was not told of. So during
-- an upgrade, an earlier version's worker responds to an operator's call with 503.
CREATE OR REPLACE FUNCTION hookrail.require_announcement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('hookrail.announcing', true) IS DISTINCT FROM 'on' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'a subscription was changed without hookrail.announce: restart this worker with the newest Hookrail';
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER require_announcement BEFORE UPDATE OF revision ON hookrail.progress
FOR EACH STATEMENT EXECUTE FUNCTION hookrail.require_announcement();
