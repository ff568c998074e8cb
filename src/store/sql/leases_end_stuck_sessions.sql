-- Ends the sessions that hold one of our locks while they wait for a client that is frozen or cut off in
-- mid-statement. No timeout of PostgreSQL's covers that.
SELECT pg_terminate_backend(a.pid) FROM pg_stat_get_activity(NULL) a
WHERE CASE WHEN a.state = 'active' AND a.wait_event_type = 'Client' AND a.query_start < now() - interval '4 s'
                AND pg_get_userbyid(a.usesysid) = current_user
      THEN EXISTS (
          SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
          WHERE l.pid = a.pid AND d.datname = current_database() AND (l.classid = 1752133483
             OR l.relation IN ('hookrail.meta'::regclass, 'hookrail.progress'::regclass) AND l.mode LIKE 'Row%'))
      END
