-- Tells the owners of subscriptions what an operator did. src/schedule/operator_change.rs has the other end.

-- Announces a change, which is an OperatorChange as JSON. The caller must have raised meta.change_count in this
-- transaction. The progress rows stay locked until that ends, and each owner's next save fails.
--
-- Nothing deletes a change when it is read, since a save must stay cheap. Instead, each call deletes the changes that an
-- owner has saved after, and an earlier one that equals the new one. So a subscription has at most one row of each kind,
-- and one for each stuck lane that was skipped, however long it has no owner.
CREATE FUNCTION hookrail.announce(keys bigint[], new_change text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM hookrail.progress p WHERE p.subscription = ANY (keys) ORDER BY p.subscription FOR NO KEY UPDATE;

    -- The new row would hide that the present revision was never announced.
    INSERT INTO hookrail.operator_changes (subscription, revision, writes, change)
    SELECT p.subscription, p.revision, p.writes, '{"kind":"unknown"}' FROM hookrail.progress p
    WHERE p.subscription = ANY (keys) AND p.revision > 0 ON CONFLICT DO NOTHING;

    UPDATE hookrail.progress p SET revision = p.revision + 1 WHERE p.subscription = ANY (keys);
    DELETE FROM hookrail.operator_changes c
    WHERE c.subscription = ANY (keys)
      AND (c.change = new_change OR c.writes < (SELECT p.writes FROM hookrail.current_progress(c.subscription) p));
    INSERT INTO hookrail.operator_changes (subscription, revision, writes, change)
    SELECT p.subscription, p.revision, p.writes, new_change FROM hookrail.progress p WHERE p.subscription = ANY (keys);

    -- This makes each worker look at these subscriptions.
    INSERT INTO hookrail.changes (change_count, subscription)
    SELECT (SELECT m.change_count FROM hookrail.meta m WHERE m.only_row), unnest(keys) ON CONFLICT DO NOTHING;
END $$;

-- Returns the changes after the revision `known` and up to `present`, oldest first. During an upgrade, a worker of
-- version 2 may take an operator's call. It raises the revision and announces nothing, so its change is unknown.
CREATE FUNCTION hookrail.operator_changes_between(key bigint, known bigint, present bigint) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    announced CONSTANT text[] := ARRAY(
        SELECT c.change FROM hookrail.operator_changes c WHERE c.subscription = key AND c.revision > known ORDER BY c.revision);
BEGIN
    IF EXISTS (SELECT FROM hookrail.operator_changes c WHERE c.subscription = key AND c.revision = present) THEN
        RETURN announced;
    END IF;
    RETURN announced || '{"kind":"unknown"}'::text;
END $$;
