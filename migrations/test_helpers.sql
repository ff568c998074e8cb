-- What `hookrail migrate --for-tests` adds for an application's own tests: the view hookrail.published and
-- hookrail.reset(). This file is a PL/pgSQL block that runs at the end of runner.sql, and grants to its `grantees`.
--
-- A reset has two halves, so that a test's open transaction holds no lock that a worker or another test could wait
-- for. reset() only inserts a row into hookrail.pending_resets, which hides the earlier events from that transaction.
-- A deferred trigger removes them when the transaction commits.
DECLARE
    schema_owner CONSTANT regrole := (SELECT relowner FROM pg_class WHERE oid = 'hookrail.inbox'::regclass);
    helper record;
    other_role text;
BEGIN
    -- This table outlives upgrades, so it also marks the database as one for tests.
    IF to_regclass('hookrail.pending_resets') IS NULL THEN
        IF EXISTS (SELECT FROM hookrail.subscriptions) THEN
            RAISE EXCEPTION USING MESSAGE =
                'this database has subscriptions, so it may be in real use, and hookrail.reset() would erase their events; '
                'give --for-tests a database of its own, before the first subscription is added';
        END IF;
        CREATE TABLE hookrail.pending_resets (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), reset_at timestamptz NOT NULL);
    END IF;

    -- Replacing the view would wait for every running test that has read it, so nothing is replaced needlessly.
    IF to_regclass('hookrail.published') IS NULL OR to_regprocedure('hookrail.reset()') IS NULL THEN
        -- Valid JSON that jsonb cannot hold gives null: an escaped NUL, half a surrogate pair, or a huge number.
        CREATE OR REPLACE FUNCTION hookrail.jsonb_or_null(data text) RETURNS jsonb
        LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
        BEGIN
            RETURN data::jsonb;
        EXCEPTION WHEN data_exception THEN
            RETURN NULL;
        END $$;

        -- A worker moves an event from the inbox to its feed in one transaction, so a query finds it in exactly one.
        CREATE OR REPLACE VIEW hookrail.published AS
        WITH last_reset AS (
            SELECT coalesce(max(reset_at), '-infinity') AS reset_at FROM hookrail.pending_resets
        ), in_feeds AS (
            SELECT e.* FROM hookrail.events e, last_reset WHERE e.stamped_at > reset_at
        ), in_inbox AS (
            -- What others have committed gets its sequence before what this transaction has yet to commit.
            SELECT i.*, i.repository || '/' || nullif(i.idempotency_key, '') AS scoped_key,
                   row_number() OVER (ORDER BY (i.xid = pg_current_xact_id_if_assigned()) IS TRUE, i.id) AS nth
            FROM hookrail.inbox i, last_reset WHERE i.published_at > reset_at
        ), accepted AS (
            SELECT 0 AS nth, stamped_at AS published_at, repository, action, key, data, artifact_id, detail, project, once AS scoped_key
            FROM in_feeds e
            WHERE NOT erased AND NOT EXISTS (SELECT FROM hookrail.trims t WHERE t.repository = e.repository AND t.through >= e.sequence)
            UNION ALL
            -- As in hookrail.append, the first event with an idempotency key wins, even if it has been erased since.
            SELECT nth, published_at, repository, action, key, data, artifact_id, detail, project, scoped_key
            FROM (SELECT *, min(nth) OVER (PARTITION BY scoped_key) AS first_with_key FROM in_inbox) i
            WHERE (scoped_key IS NULL OR nth = first_with_key) AND (
                -- A scalar subquery uses the index on the key whatever the statistics say.
                SELECT true FROM hookrail.events e, last_reset
                WHERE e.once IN (i.scoped_key, hookrail.erased_idempotency_key(i.scoped_key))
                  AND e.stamped_at > reset_at LIMIT 1) IS NULL
        )
        SELECT (row_number() OVER (ORDER BY nth, published_at, repository))::integer AS position,
               repository, action, key, hookrail.jsonb_or_null(data) AS data, data AS data_text, artifact_id, detail, project,
               substr(scoped_key, length(repository || '/') + 1) AS idempotency_key, published_at
        FROM accepted WHERE repository <> 'hookrail' ORDER BY position;

        -- Returns how many events the view had. Some drivers cannot read void.
        CREATE OR REPLACE FUNCTION hookrail.reset() RETURNS integer
        LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
        DECLARE
            forgotten CONSTANT integer := (SELECT count(*) FROM hookrail.published);
        BEGIN
            -- The caller may have made all constraints immediate.
            SET CONSTRAINTS hookrail.commit_reset DEFERRED;
            INSERT INTO hookrail.pending_resets (reset_at) VALUES (clock_timestamp());
            RETURN forgotten;
        END $$;

        -- Events that have a sequence are erased and not deleted, since subscriptions' progress and backlog refer to
        -- their rows. Workers are told in the same way as by src/store/feed/erasure.rs, and drop what they hold in memory.
        CREATE OR REPLACE FUNCTION hookrail.commit_reset() RETURNS trigger
        LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
        DECLARE
            repositories text[];
            followers bigint[];
            change bigint;
        BEGIN
            PERFORM hookrail.lock_feeds();
            DELETE FROM hookrail.pending_resets WHERE id = NEW.id;
            DELETE FROM hookrail.inbox WHERE repository <> 'hookrail' AND published_at <= NEW.reset_at;
            repositories := ARRAY(
                SELECT DISTINCT repository FROM hookrail.events
                WHERE repository <> 'hookrail' AND stamped_at <= NEW.reset_at AND (NOT erased OR once IS NOT NULL));
            IF cardinality(repositories) = 0 THEN
                RETURN NULL;
            END IF;

            UPDATE hookrail.meta SET change_count = change_count + 1 WHERE only_row RETURNING change_count INTO change;
            followers := ARRAY(SELECT key FROM hookrail.subscriptions WHERE repository = ANY (repositories));
            PERFORM hookrail.announce(followers, '{"kind":"erased"}');
            INSERT INTO hookrail.erasures SELECT unnest(repositories), change ON CONFLICT (repository) DO UPDATE SET change_count = change;
            UPDATE hookrail.events
            SET erased = true, artifact_id = NULL, detail = NULL, project = NULL, key = NULL, data = NULL, once = NULL, digest = NULL
            WHERE repository = ANY (repositories) AND stamped_at <= NEW.reset_at AND (NOT erased OR once IS NOT NULL);
            DELETE FROM hookrail.parked WHERE subscription = ANY (followers) AND stamped_at <= NEW.reset_at;
            RETURN NULL;
        END $$;

        IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'hookrail.pending_resets'::regclass) THEN
            CREATE CONSTRAINT TRIGGER commit_reset AFTER INSERT ON hookrail.pending_resets
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hookrail.commit_reset();
            -- Fixture loaders turn ordinary triggers off with session_replication_role.
            ALTER TABLE hookrail.pending_resets ENABLE ALWAYS TRIGGER commit_reset;
        END IF;

        -- The helpers belong to the owner of the tables, also when a superuser adds them. PUBLIC's right to execute and
        -- whatever ALTER DEFAULT PRIVILEGES has given are taken back.
        FOR helper IN
            SELECT 'TABLE ' || oid::regclass AS name, relacl AS acl FROM pg_class
            WHERE relnamespace = 'hookrail'::regnamespace AND relname IN ('published', 'pending_resets')
            UNION ALL
            SELECT 'FUNCTION ' || oid::regprocedure, proacl FROM pg_proc
            WHERE pronamespace = 'hookrail'::regnamespace AND proname IN ('jsonb_or_null', 'reset', 'commit_reset')
        LOOP
            EXECUTE 'ALTER ' || helper.name || ' OWNER TO ' || schema_owner;
            FOR other_role IN
                SELECT 'PUBLIC' UNION SELECT given.grantee::regrole::text FROM aclexplode(helper.acl) given WHERE given.grantee NOT IN (0, schema_owner)
            LOOP
                EXECUTE 'REVOKE ALL ON ' || helper.name || ' FROM ' || other_role || ' CASCADE';
            END LOOP;
        END LOOP;
    END IF;

    FOREACH grantee IN ARRAY grantees LOOP
        EXECUTE format('GRANT SELECT ON hookrail.published TO %I', grantee);
        -- A view's functions run with the rights of whoever reads the view.
        EXECUTE format('GRANT EXECUTE ON FUNCTION hookrail.jsonb_or_null(text), hookrail.erased_idempotency_key(text) TO %I', grantee);
        EXECUTE format('GRANT EXECUTE ON FUNCTION hookrail.reset() TO %I', grantee);
    END LOOP;
END;
