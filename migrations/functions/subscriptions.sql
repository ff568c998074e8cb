-- Subscriptions with their progress and backlog.

-- Returns a subscription's progress row. Ordering by `lap` finds the live row version first, however many dead ones an
-- old transaction keeps.
CREATE FUNCTION hookrail.current_progress(key bigint) RETURNS SETOF hookrail.progress LANGUAGE sql STABLE AS $$
    SELECT * FROM hookrail.progress p WHERE p.subscription = key ORDER BY p.lap DESC LIMIT 1
$$;

CREATE VIEW hookrail.states AS
SELECT s.key, s.id, s.repository, s.maker, s.rules, s.endpoint, s.detached_at, s.awaits_file,
       p.owner, p.epoch + p.revision AS row_version,
       CASE WHEN s.detached_at IS NOT NULL THEN 'detached' WHEN p.hold IS NOT NULL THEN p.hold
            WHEN p.failing_since IS NOT NULL THEN 'failing' ELSE 'active' END AS state,
       p.cursor, p.hold, p.failures, p.tries, p.strikes, p.error_code, p.reason, p.failure_kind,
       p.failing_since, p.unsuccessful_since,
       p.next_attempt_at, p.last_success_at, p.order_in_force, p.frontier, p.undone, s.started_after, s.forgotten_through,
       -- Null for a subscription that the API made.
       CASE WHEN s.maker = 'file' THEN ARRAY(SELECT d.worker FROM hookrail.declarations d WHERE d.subscription = s.key) END AS declared_by
FROM hookrail.subscriptions s, hookrail.current_progress(s.key) p;

-- Adds the backlog to hookrail.states. That costs three more lookups for each row, and more if events were delivered
-- out of order.
CREATE VIEW hookrail.statuses AS
SELECT s.key, s.id, s.repository, s.maker, s.rules, s.endpoint, s.detached_at, s.owner, s.state,
       s.cursor, s.hold, s.failures, s.tries, s.strikes, s.error_code, s.reason, s.failure_kind,
       s.failing_since, s.unsuccessful_since,
       CASE WHEN s.next_attempt_at > statement_timestamp() THEN s.next_attempt_at
            ELSE greatest(s.next_attempt_at, stuck.next_attempt_at) END AS next_attempt_at, s.last_success_at,
       CASE WHEN s.frontier IS NOT NULL THEN s.order_in_force END AS window_order,
       coalesce(f.head, 0) AS head,
       s.undone + coalesce(f.total + 1 - CASE WHEN s.frontier IS NULL THEN e.ordinal ELSE (
           SELECT e.ordinal FROM hookrail.events e WHERE e.repository = s.repository AND e.sequence > s.frontier
           ORDER BY e.sequence LIMIT 1) END, 0) AS backlog,
       e.sequence AS next_sequence, e.stamped_at AS next_at,
       (SELECT count(*) FROM hookrail.parked p WHERE p.subscription = s.key) AS parked,
       stuck.count + (s.order_in_force = 'feed' AND s.tries > 0 AND e.sequence IS NOT NULL)::integer AS stuck,
       CASE WHEN s.order_in_force = 'feed' AND s.tries > 0 THEN e.sequence ELSE stuck.sequence END AS stuck_sequence,
       stuck.lagging, (s.order_in_force <> 'feed' AND s.next_attempt_at > statement_timestamp()) IS TRUE AS is_circuit_open
FROM hookrail.states s
LEFT JOIN LATERAL hookrail.feed(s.repository) f ON true
LEFT JOIN LATERAL (SELECT e.sequence, e.ordinal, e.stamped_at FROM hookrail.events e
                   WHERE e.repository = s.repository AND e.sequence > s.cursor ORDER BY e.sequence LIMIT 1) e ON true,
LATERAL (SELECT count(*) AS lagging, count(*) FILTER (WHERE l.tries > 0), min(l.cursor) FILTER (WHERE l.tries > 0) + 1 AS sequence,
                CASE WHEN bool_and(l.next_attempt_at IS NOT NULL OR l.tries = 0) THEN min(l.next_attempt_at) END AS next_attempt_at
         FROM hookrail.lagging l WHERE s.frontier IS NOT NULL AND l.subscription = s.key) stuck;

-- A parked event's data is in its feed, until retention moves it.
CREATE VIEW hookrail.parked_events AS
SELECT p.subscription, p.sequence, p.stamped_at, p.action, p.artifact_id, p.detail, p.project, p.key, false AS erased,
       (SELECT coalesce((SELECT e.data FROM hookrail.events e WHERE e.repository = s.repository AND e.sequence = p.sequence),
                        (SELECT d.data FROM hookrail.parked_data d WHERE d.repository = s.repository AND d.sequence = p.sequence))
        FROM hookrail.subscriptions s WHERE s.key = p.subscription) AS data
FROM hookrail.parked p;
