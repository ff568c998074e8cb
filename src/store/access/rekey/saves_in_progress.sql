-- The transactions that write to hookrail.attempts, or wait to.
SELECT l.virtualtransaction AS id FROM pg_locks l JOIN pg_database d ON d.oid = l.database
WHERE d.datname = current_database() AND l.relation = 'hookrail.attempts'::regclass AND l.mode = 'RowExclusiveLock'
