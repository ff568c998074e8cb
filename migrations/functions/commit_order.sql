-- Puts the inbox in the order of commits. An upgrade replaces the function in place, since its trigger depends on it.
--
-- The sequencer takes inbox rows in the order of their ids, which are drawn when an event is published. A transaction
-- that publishes and then waits for a row's lock would have the lower id, although it commits second. So each row
-- draws its id again when its transaction commits. By then the transaction holds all of its locks, and whoever held
-- one of them before has committed.
--
-- The row is found by its ctid and never by a scan, which would make SERIALIZABLE publishers conflict.
CREATE OR REPLACE FUNCTION hookrail.commit_order() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    call_stack text;
BEGIN
    GET DIAGNOSTICS call_stack = PG_CONTEXT;
    IF call_stack LIKE '%INSERT INTO hookrail.inbox (%' THEN
        -- This is still the publish, so the caller has made all constraints immediate. Inserting the row anew queues
        -- the trigger again. Deferring it in every publish instead would cost a tenth of the rate.
        SET CONSTRAINTS hookrail.commit_order DEFERRED;
        WITH early AS (DELETE FROM hookrail.inbox WHERE ctid = NEW.ctid RETURNING *)
        INSERT INTO hookrail.inbox OVERRIDING SYSTEM VALUE SELECT * FROM early;
    -- If no id has been drawn since, this one is as good as a new one.
    ELSIF NEW.id < pg_sequence_last_value('hookrail.inbox_id_seq') THEN
        -- A row that logical replication or a restore has copied here keeps its id. A transaction that made itself
        -- read-only after it published must still commit.
        IF NEW.xid = pg_current_xact_id() AND current_setting('transaction_read_only') = 'off' THEN
            UPDATE hookrail.inbox SET id = DEFAULT WHERE ctid = NEW.ctid;
        END IF;
    END IF;
    RETURN NULL;
END $$;

DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'hookrail.inbox'::regclass AND tgname = 'commit_order') THEN
        CREATE CONSTRAINT TRIGGER commit_order AFTER INSERT ON hookrail.inbox
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hookrail.commit_order();
        -- Fixture loaders and bulk imports turn ordinary triggers off with session_replication_role.
        ALTER TABLE hookrail.inbox ENABLE ALWAYS TRIGGER commit_order;
    END IF;
END $$;
