-- Renews a worker's leases. The outcome is 'renewed', or 'lost' if they have been taken from it, or 'stale' if the
-- database has restarted since hookrail.examine returned `server_start`. Nothing is renewed in that case, because a
-- heartbeat before hookrail.examine has run would make an old backup look recent.
--
-- `obstacle` names a table lock that would block publishing or delivery, even while the worker is idle. The worker
-- reports its `keys`, and learns from `key_check` which of them to encrypt with. `deletions` is for
-- workers.deletions_seen.
CREATE FUNCTION hookrail.heartbeat(
    worker bigint, server_start text, keys bigint[], deletions bigint, OUT outcome text, OUT obstacle text, OUT key_check bytea
) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM hookrail.current_server_start s WHERE s.id = server_start) THEN
        outcome := 'stale';
        RETURN;
    END IF;
    -- The commit is durable, or a crash of the database could end the leases earlier than the worker believes.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    UPDATE hookrail.workers w SET heartbeat_at = clock_timestamp(), key_ids = keys, deletions_seen = greatest(w.deletions_seen, deletions)
    WHERE w.id = worker;
    outcome := CASE WHEN FOUND THEN 'renewed' ELSE 'lost' END;
    BEGIN
        LOCK TABLE hookrail.inbox, hookrail.events, hookrail.feeds, hookrail.progress, hookrail.attempts, hookrail.lagging
            IN ROW EXCLUSIVE MODE NOWAIT;
        LOCK TABLE hookrail.tokens, hookrail.meta, hookrail.subscriptions, hookrail.parked, hookrail.commands IN ACCESS SHARE MODE NOWAIT;
        SELECT m.key_check INTO key_check FROM hookrail.meta m WHERE m.only_row;
    EXCEPTION WHEN lock_not_available THEN
        obstacle := SQLERRM;
    END;
END $$;
