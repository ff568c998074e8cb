-- Ends the sessions that hold one of our locks while they wait for a client that is frozen or cut off in
-- mid-statement. No timeout of PostgreSQL's covers that. $1 is the first key of our advisory locks.
--
-- A session belongs to the role that logged in, and a role that it has switched to may neither see nor end it. So this
-- switches back until its transaction ends. The login may lack all rights to our schema, so no name is looked up there.
WITH acting AS MATERIALIZED (SELECT current_user AS role),
     login AS MATERIALIZED (SELECT role, set_config('role', 'none', true) AS switched FROM acting)
SELECT pg_terminate_backend(a.pid)
-- The argument is always null, for all sessions. It makes the call wait for the switch.
FROM login, pg_stat_get_activity(nullif(length(login.switched), length(login.switched))) a
WHERE CASE WHEN a.state = 'active' AND a.wait_event_type = 'Client' AND a.query_start < now() - interval '4 s'
                AND pg_get_userbyid(a.usesysid) IN (session_user, login.role)
      THEN EXISTS (
          SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
          WHERE l.pid = a.pid AND d.datname = current_database() AND (l.classid = $1::oid
             OR l.mode LIKE 'Row%' AND l.relation IN (
                 SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 WHERE n.nspname = 'hookrail' AND c.relname IN ('meta', 'progress'))))
      END
