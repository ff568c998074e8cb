DO $hookrail$
-- Creates the schema hookrail, or brings any earlier version of it up to date, and then grants the right to publish.
DECLARE
    latest CONSTANT integer := {latest};
    grantees CONSTANT text[] := ARRAY[{grantees}]::text[];
    callers_lock_timeout CONSTANT text := current_setting('lock_timeout');
    applied integer;
    had_no_rows boolean := false;
    command text;
    grantee text;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE EXCEPTION 'Hookrail needs PostgreSQL 14 or later, and this is %', current_setting('server_version');
    ELSIF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'Hookrail needs a database with the encoding UTF8, and this one has %', current_setting('server_encoding');
    ELSIF current_setting('transaction_read_only') = 'on' THEN
        RAISE EXCEPTION 'Hookrail needs a database that it can write to, and this one is read-only, as a standby is';
    END IF;
    -- One migration runs at a time, and the others wait for as long as it takes.
    PERFORM set_config('lock_timeout', '0', true);
    PERFORM pg_advisory_xact_lock({migration_lock});
    -- CREATE SCHEMA IF NOT EXISTS would need the right to create a schema even when this one exists.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'hookrail') THEN
        CREATE SCHEMA hookrail;
    END IF;
    IF to_regclass('hookrail.meta') IS NULL THEN
        CREATE TABLE IF NOT EXISTS hookrail.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
    ELSIF NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = to_regclass('hookrail.parked') AND contype = 'f') THEN
        -- A restore creates the foreign keys last.
        RAISE EXCEPTION 'the schema hookrail is incomplete: let its restore finish';
    ELSE
        -- After a restore from a schema-only dump, the tables exist and are empty. The version is then read from
        -- schema_version(), which version 1 did not have.
        IF NOT EXISTS (SELECT FROM hookrail.migrations) THEN
            had_no_rows := true;
            applied := 1;
            IF to_regprocedure('hookrail.schema_version()') IS NOT NULL THEN
                applied := hookrail.schema_version();
            END IF;
            INSERT INTO hookrail.migrations (version) SELECT generate_series(1, applied);
        END IF;
        IF NOT EXISTS (SELECT FROM hookrail.meta) THEN
            INSERT INTO hookrail.meta DEFAULT VALUES;
        END IF;
    END IF;
    SELECT coalesce(max(version), 0) INTO applied FROM hookrail.migrations;
    IF applied > latest THEN
        RAISE EXCEPTION 'the schema has version %, and this Hookrail knows only %: run the newer Hookrail', applied, latest;
    END IF;

    -- A session that waits for a table's lock blocks every later query on that table. So each try waits only briefly.
    PERFORM set_config('lock_timeout', '500ms', true);
    FOR tries_left IN REVERSE 40..0 LOOP
        EXIT WHEN applied = latest AND NOT had_no_rows;
        BEGIN
            -- The helpers of --for-tests go first, since their view would keep a migration from altering its tables.
            IF to_regclass('hookrail.published') IS NOT NULL THEN
                DROP VIEW hookrail.published CASCADE;
            END IF;
            IF to_regprocedure('hookrail.commit_reset()') IS NOT NULL THEN
                DROP FUNCTION hookrail.commit_reset() CASCADE;
            END IF;
{migrations}
            -- Every view and function is dropped and created anew, except those that publishers and triggers run, which are replaced in place.
            FOR command IN
                SELECT 'DROP VIEW ' || string_agg(oid::regclass::text, ', ') FROM pg_class
                WHERE relnamespace = 'hookrail'::regnamespace AND relkind = 'v' HAVING count(*) > 0
                UNION ALL
                SELECT format('DROP FUNCTION %s', oid::regprocedure) FROM pg_proc
                WHERE pronamespace = 'hookrail'::regnamespace AND proname NOT IN ('publish', 'commit_order', 'require_announcement')
                  -- Without these, the workers of version 2 would respond with 500: step and examine tell them that they
                  -- are outdated, and their API calls the others. The next upgrade drops them, and the type and the
                  -- view that they use.
                  AND NOT (applied = 2 AND proname IN ('step', 'examine', 'erased_once', 'attempts_with'))
            LOOP
                EXECUTE command;
            END LOOP;
            IF applied > 2 THEN
                DROP TYPE hookrail.new_event;
            END IF;
            IF applied <> 2 AND to_regtype('hookrail.draft') IS NOT NULL THEN
                DROP TYPE hookrail.draft;
            END IF;
            CREATE FUNCTION hookrail.schema_version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT {latest}';
            EXECUTE $functions$
{functions}$functions$;
            IF applied = 2 THEN
                -- Version 2's step reads this view, and calls its examine when there is no row.
                CREATE VIEW hookrail.current_life AS SELECT NULL::text AS id WHERE false;
            END IF;
            REVOKE ALL ON ALL FUNCTIONS IN SCHEMA hookrail FROM PUBLIC;
            -- Version 1's publish lacks the argument `key`, and would make calls ambiguous. Its grants are copied to the new
            -- function. It is then renamed and not dropped, so that running calls finish. The next upgrade drops it.
            FOR command IN
                SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s %s', successor.oid::regprocedure,
                              coalesce(nullif(given.grantee, 0)::regrole::text, 'PUBLIC'),
                              CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END)
                FROM pg_proc retired, pg_proc successor, aclexplode(retired.proacl) given
                WHERE (retired.pronamespace, retired.proname, retired.pronargs) = ('hookrail'::regnamespace, 'publish', 7)
                  AND (successor.pronamespace, successor.proname, successor.pronargs) = ('hookrail'::regnamespace, 'publish', 8)
                  AND successor.proargtypes[2] = retired.proargtypes[2]
            LOOP
                EXECUTE command;
            END LOOP;
            FOR command IN
                SELECT format(CASE applied WHEN 0 THEN 'DROP FUNCTION %s' ELSE 'ALTER FUNCTION %s RENAME TO retired_publish' END, oid::regprocedure)
                FROM pg_proc WHERE (pronamespace, proname, pronargs) = ('hookrail'::regnamespace, 'publish', 7)
            LOOP
                EXECUTE command;
            END LOOP;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF tries_left = 0 THEN
                RAISE lock_not_available USING MESSAGE =
                    'another session, such as a backup, has kept a table of the schema hookrail locked for a minute; try again when it has ended';
            END IF;
            PERFORM pg_sleep(1);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', callers_lock_timeout, true);

    -- A dump that was restored without privileges has left every function executable by all, hookrail.reset() included.
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', oid::regprocedure) FROM pg_proc
        WHERE pronamespace = 'hookrail'::regnamespace AND proacl IS NULL AND proname <> 'publish' AND pg_has_role(proowner, 'USAGE')
    LOOP
        EXECUTE command;
    END LOOP;
    FOREACH grantee IN ARRAY grantees LOOP
        EXECUTE format('GRANT USAGE ON SCHEMA hookrail TO %I', grantee);
        EXECUTE (SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I', string_agg(oid::regprocedure::text, ', '), grantee)
                 FROM pg_proc WHERE pronamespace = 'hookrail'::regnamespace AND proname = 'publish');
    END LOOP;
{test_helpers}
END $hookrail$;
