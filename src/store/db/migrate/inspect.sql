-- Returns the reason, if any, why a worker cannot use this database, and whether the schema exists.
SELECT CASE WHEN current_setting('server_version_num')::integer < 140000 THEN 'it is older than PostgreSQL 14'
            WHEN current_setting('server_encoding') <> 'UTF8' THEN 'its encoding is not UTF8'
            WHEN pg_is_in_recovery() THEN 'it is a read-only standby; give the address of the primary'
            WHEN current_setting('transaction_read_only') = 'on' THEN 'it is read-only for this role (default_transaction_read_only)'
            WHEN to_regnamespace('hookrail') IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
            THEN 'this role may not create the schema hookrail'
            WHEN NOT has_schema_privilege(to_regnamespace('hookrail'), 'USAGE') OR EXISTS (
                SELECT FROM pg_class WHERE relnamespace = to_regnamespace('hookrail') AND relkind = 'r' AND NOT has_table_privilege(oid, 'UPDATE'))
            THEN 'this role may not use the tables of the schema hookrail; give the role that owns them' END AS problem,
       EXISTS (SELECT FROM pg_tables WHERE schemaname = 'hookrail' AND tablename = 'migrations') AS migrated
