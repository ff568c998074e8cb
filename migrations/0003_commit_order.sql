-- Schema version 3. The functions and views are in functions/.
--
-- A version 2 worker that is still running finds that hookrail.current_life has no row, and can then neither renew its
-- lease nor assign sequences. The tables are altered in the order in which workers lock them.

ALTER TABLE hookrail.life RENAME TO server_start;
ALTER TABLE hookrail.server_start RENAME CONSTRAINT life_pkey TO server_start_pkey;
ALTER TABLE hookrail.server_start RENAME CONSTRAINT life_only_row_check TO server_start_only_row_check;
ALTER TABLE hookrail.server_start RENAME COLUMN place TO fingerprint;

ALTER TABLE hookrail.meta RENAME COLUMN held TO copy_hold;
ALTER TABLE hookrail.meta RENAME COLUMN last_change TO last_discontinuity;
ALTER TABLE hookrail.meta
    -- With `timeline`, what hookrail.identity() returned when a worker last examined the database.
    ADD COLUMN branch            text,
    -- When the server was started, as of the same examination.
    ADD COLUMN server_started_at timestamptz,
    -- Short hashes of the last 20 admin tokens that workers have delivered with.
    ADD COLUMN admin_tokens      bigint[] NOT NULL DEFAULT '{}',
    -- The floor and hookrail.last_move() just before the floor was last raised.
    ADD COLUMN earlier_floor     bigint,
    ADD COLUMN earlier_move      bigint,
    -- change_count when a subscription was last deleted.
    ADD COLUMN last_deletion     bigint NOT NULL DEFAULT 0;
UPDATE hookrail.meta SET server_started_at = pg_postmaster_start_time()
WHERE EXISTS (SELECT FROM hookrail.server_start s WHERE s.fingerprint LIKE '% ' || extract(epoch FROM pg_postmaster_start_time())::text);

ALTER TABLE hookrail.workers
    -- The start of the server after which this worker found all that it had seen.
    ADD COLUMN vouched_for    timestamptz,
    -- It runs no subscription that was deleted up to this change_count.
    ADD COLUMN deletions_seen bigint NOT NULL DEFAULT 0,
    -- It was running when this migration was applied.
    ADD COLUMN is_version_2   boolean NOT NULL DEFAULT true;
ALTER TABLE hookrail.workers ALTER COLUMN is_version_2 SET DEFAULT false;

-- Why the mail server refused this mailbox's mail, while that may be true of every mail. Any accepted mail clears it.
ALTER TABLE hookrail.mailboxes ADD COLUMN server_fault text;

-- `failure_kind` is JSON: see src/model/failure/. It is null where there is no failure, and in the earlier attempts.
ALTER TABLE hookrail.progress ADD COLUMN failure_kind text;
ALTER TABLE hookrail.attempts ADD COLUMN failure_kind text;
ALTER TABLE hookrail.lagging ADD COLUMN failure_kind text;
ALTER TABLE hookrail.reports ADD COLUMN failure_kind text;

-- What operators have lately done to a subscription, for its owner. hookrail.announce() writes and deletes the rows.
-- Every change raises progress.revision. progress.epoch rises with the lease, and in announce() for an owner of version 2.
CREATE TABLE hookrail.operator_changes (
    subscription bigint NOT NULL REFERENCES hookrail.subscriptions ON DELETE CASCADE,
    -- JSON, such as {"kind":"paused"}.
    change       text NOT NULL,
    -- progress.revision and progress.writes just after the change was last made.
    revision     bigint NOT NULL,
    writes       bigint NOT NULL,
    PRIMARY KEY (subscription, change)
);

-- Version 1 kept a copy of the data with each parked event. From version 2 on, the data is in the feed, or in
-- parked_data once retention has removed the event. Only the data of such events needs to move.
DO $$ BEGIN
    IF to_regclass('hookrail.parked_events') IS NOT NULL THEN
        DROP VIEW hookrail.parked_events;
    END IF;
END $$;
LOCK hookrail.parked;
INSERT INTO hookrail.parked_data (repository, sequence, data)
SELECT DISTINCT ON (s.repository, p.sequence) s.repository, p.sequence, p.data
FROM hookrail.parked p JOIN hookrail.subscriptions s ON s.key = p.subscription
WHERE p.data IS NOT NULL
  AND (SELECT true FROM hookrail.events e WHERE e.repository = s.repository AND e.sequence = p.sequence) IS NULL
ON CONFLICT DO NOTHING;
-- This empties the column without writing any row. Version 2's list of parked events still names it, so only version 4
-- can drop it for good.
ALTER TABLE hookrail.parked DROP COLUMN data, ADD COLUMN data text;

ALTER TABLE hookrail.resends
    ADD COLUMN failure_kind   text,
    -- JSON: the subscription's filter when the events were counted. An event must match it, and the current one.
    ADD COLUMN counted_filter text NOT NULL DEFAULT '{}',
    -- The events that were still waiting then, packed as progress.open is, from `through` downwards.
    ADD COLUMN left_out       bytea NOT NULL DEFAULT '';

-- A failure that is going on keeps its sentence, and the advice that earlier versions chose by that sentence.
CREATE FUNCTION hookrail.classify_failure(code text, reason text) RETURNS text LANGUAGE sql AS $$
    SELECT json_build_object('unclassified', json_build_object(
        'code', code,
        'reason', reason,
        'public_reason', CASE
            WHEN code = 'blocked' AND reason LIKE 'the token server%' THEN 'the token server''s address is not allowed'
            WHEN code = 'blocked' THEN 'the receiver''s address is not allowed'
        END,
        'advice', CASE
            WHEN code IN ('tls', 'auth') AND reason LIKE '%only after the TLS handshake%' THEN 'certificate_asked_for_late'
            WHEN code = 'http_4xx' AND reason LIKE '%did not ask for the client certificate%' THEN 'certificate_not_asked_for'
            WHEN code IN ('tls', 'network', 'secret') AND reason ~ 'client certificate|expired on' THEN 'client_certificate'
            WHEN code = 'auth' AND reason LIKE 'no token could be fetched%' THEN 'token_server_unreachable'
            WHEN code = 'auth' AND reason ~ ' (429|[5-9][0-9][0-9])$' THEN 'token_server_busy'
            WHEN code = 'network' AND reason LIKE '%host name%' THEN 'host_name'
            WHEN code = 'network' AND reason LIKE '%proxy%' THEN 'tunnel'
            WHEN code = 'http_4xx' THEN CASE right(reason, 3)
                WHEN '401' THEN 'unauthorized' WHEN '403' THEN 'forbidden' WHEN '404' THEN 'path' WHEN '405' THEN 'path'
                WHEN '408' THEN 'timeout' WHEN '410' THEN 'gone' WHEN '413' THEN 'too_large' WHEN '429' THEN 'rate_limit'
                ELSE 'client_error'
            END
            WHEN code = 'http_5xx' THEN 'server_error'
            ELSE code
        END))::text
$$;
UPDATE hookrail.progress SET failure_kind = hookrail.classify_failure(error_code, reason) WHERE error_code IS NOT NULL;
UPDATE hookrail.lagging SET failure_kind = hookrail.classify_failure(error_code, reason) WHERE error_code IS NOT NULL;
UPDATE hookrail.reports SET failure_kind = hookrail.classify_failure(error_code, reason) WHERE error_code IS NOT NULL;
UPDATE hookrail.resends SET failure_kind = hookrail.classify_failure(error_code, reason) WHERE error_code IS NOT NULL;
DROP FUNCTION hookrail.classify_failure;

-- Finds the oldest sessions of a token, which are deleted when it has too many.
CREATE INDEX ON hookrail.sign_ins (token_hash);
