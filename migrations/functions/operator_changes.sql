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
