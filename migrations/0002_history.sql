-- Schema version 2. The functions and views are in functions/.
--
-- A version 1 worker checks the schema only when it starts. Renaming meta.changed and workers.alive_at, and dropping
-- hookrail.progress_of, keeps one that is still running from renewing or taking a lease, assigning sequences, changing
-- subscriptions and running retention.
--
-- The tables are altered in the order in which workers lock them. The inbox comes last, since applications wait for
-- that lock.

ALTER TABLE hookrail.life
    -- hookrail.place() when the row was written.
    ADD COLUMN place      text,
    -- The transaction that wrote the row. A copy of the row has another xmin.
    ADD COLUMN written_by xid;

ALTER TABLE hookrail.meta RENAME COLUMN changed TO change_count;
ALTER TABLE hookrail.meta
    -- A random id, which workers and their roots remember. Null until the first worker has run.
    ADD COLUMN installation      text,
    -- The result of hookrail.identity() when a worker last examined the database.
    ADD COLUMN cluster           text,
    ADD COLUMN timeline          text,
    ADD COLUMN objects           text,
    -- Every new sequence is greater than this, and than its feed's head.
    ADD COLUMN sequence_floor    bigint NOT NULL DEFAULT 0,
    -- Why the floor was last raised.
    ADD COLUMN last_change       text,
    -- When the first worker joined after the floor was last raised.
    ADD COLUMN rejoined_at       timestamptz,
    -- The database may be a copy, so no worker delivers until it is adopted.
    ADD COLUMN held              boolean NOT NULL DEFAULT false,
    -- The last heartbeat of the workers whose rows are gone.
    ADD COLUMN last_heartbeat_at timestamptz,
    -- hookrail.changes may lack the rows up to forgotten_changes. The next retention run deletes those up to
    -- old_changes.
    ADD COLUMN forgotten_changes bigint NOT NULL DEFAULT 0,
    ADD COLUMN old_changes       bigint NOT NULL DEFAULT 0,
    -- Like key_check, for the old key. It is set while a change of the secret key is unfinished.
    ADD COLUMN old_key_check     bytea,
    -- Hashes of the last 20 addresses at which workers have reached this database.
    ADD COLUMN addresses         bigint[] NOT NULL DEFAULT '{}';

-- The subscriptions that each of the last changes touched.
CREATE TABLE hookrail.changes (
    change_count bigint NOT NULL,
    subscription bigint NOT NULL,
    PRIMARY KEY (change_count, subscription)
);

ALTER TABLE hookrail.workers RENAME COLUMN alive_at TO heartbeat_at;
-- Hashes of the worker's secret keys, starting with the one that it encrypts with.
ALTER TABLE hookrail.workers ADD COLUMN key_ids bigint[] NOT NULL DEFAULT '{}';

ALTER TABLE hookrail.subscriptions
    -- It was detached by a worker whose file is missing, so it is not deleted after a week.
    ADD COLUMN awaits_file        boolean NOT NULL DEFAULT false,
    -- The lowest cursor that the subscription has had. The events up to here were never due.
    ADD COLUMN started_after      bigint NOT NULL DEFAULT 0,
    -- Retention may have removed attempts of the events up to here.
    ADD COLUMN forgotten_through  bigint NOT NULL DEFAULT 0,
    -- The events up to here are sent as a replay, which uses one request at a time if a tenant asked for it.
    ADD COLUMN replayed_through   bigint NOT NULL DEFAULT 0,
    ADD COLUMN replay_is_serial   boolean NOT NULL DEFAULT false,
    -- Retention has deleted the excess repeats (successful tests, replays and resends) up to this time.
    ADD COLUMN repeats_checked_to timestamptz NOT NULL DEFAULT 'epoch';
DROP INDEX hookrail.subscriptions_repository_idx;
CREATE INDEX ON hookrail.subscriptions (repository, id);
-- A fingerprint now covers only the fields whose edit ends the wait for a retry.
-- Version 1 kept only the newest successes, and did not record where a subscription started.
UPDATE hookrail.subscriptions s
SET fingerprint = NULL, forgotten_through = coalesce((SELECT max(p.cursor) FROM hookrail.progress p WHERE p.subscription = s.key), 0);

ALTER TABLE hookrail.events
    ADD COLUMN key    text COLLATE "C",
    -- The content was erased. The row is kept, so that its sequence and its idempotency key stay taken.
    ADD COLUMN erased boolean NOT NULL DEFAULT false;
CREATE INDEX ON hookrail.events (repository, key, sequence) WHERE key IS NOT NULL;
-- With the default compression, pglz, a large publish would spend half of its time compressing.
DO $$ BEGIN
    ALTER TABLE hookrail.events ALTER data SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
END $$;

-- When the last event that retention removed was published.
ALTER TABLE hookrail.trims ADD COLUMN stamped_at timestamptz;

-- meta.change_count at a feed's last erasure. Events that a worker read before that count may have been erased since.
CREATE TABLE hookrail.erasures (
    repository   text COLLATE "C" PRIMARY KEY,
    change_count bigint NOT NULL
);

-- In the orders 'key' and 'none', an event up to the frontier is done unless it is open, or past the cursor of its
-- lane's row in hookrail.lagging. The frontier is null when all of them are done.
ALTER TABLE hookrail.progress
    ADD COLUMN order_in_force text NOT NULL DEFAULT 'feed',
    ADD COLUMN frontier       bigint,
    -- The distances from the frontier down to each open sequence in turn, in LEB128.
    ADD COLUMN open           bytea,
    -- How many events up to the frontier are not done.
    ADD COLUMN undone         bigint NOT NULL DEFAULT 0,
    -- Rises each time that an operator ends the waits for a retry.
    ADD COLUMN wakes          bigint NOT NULL DEFAULT 0,
    -- The number of all failed attempts, as `successes` is the number of all successful ones.
    ADD COLUMN all_failures   bigint NOT NULL DEFAULT 0;
CREATE INDEX ON hookrail.progress (hold);

ALTER TABLE hookrail.attempts
    -- For a failed attempt, progress.all_failures including it. So the failures in any period are counted by a
    -- subtraction.
    ADD COLUMN all_failures bigint,
    -- Null in version 1.
    ADD COLUMN format       text,
    -- 'replay', 'resend' or 'test'. Null for a live event.
    ADD COLUMN trigger      text,
    -- The sequences in a batch. Null if the batch holds every sequence in its range.
    ADD COLUMN sequences    bigint[];
WITH counted AS (
    UPDATE hookrail.attempts a SET all_failures = f.nth
    FROM (SELECT subscription, write, row_number() OVER (PARTITION BY subscription ORDER BY write) AS nth
          FROM hookrail.attempts WHERE error_code IS NOT NULL) f
    WHERE (a.subscription, a.write) = (f.subscription, f.write) RETURNING a.subscription
)
UPDATE hookrail.progress p SET all_failures = c.count
FROM (SELECT subscription, count(*) FROM counted GROUP BY subscription) c WHERE p.subscription = c.subscription;
ALTER TABLE hookrail.attempts DROP CONSTRAINT attempts_pkey, ADD PRIMARY KEY (subscription, at, write);
-- See hookrail.attempts_overlapping.
CREATE INDEX attempts_by_sequence ON hookrail.attempts
    (subscription, coalesce(length(to_hex(nullif(last_sequence - sequence, 0))), 0), sequence);
-- Indexes the failures (num_nulls is 0), and the successes that may be repeats (1). A live success is not in it.
CREATE INDEX attempts_unusual ON hookrail.attempts (subscription, num_nulls(error_code), at, write)
    WHERE error_code IS NOT NULL OR trigger IS NOT NULL;

-- The lanes that are stuck or far behind. A lane is the events of one key, or in the order 'none' one event.
CREATE TABLE hookrail.lagging (
    subscription    bigint NOT NULL REFERENCES hookrail.subscriptions ON DELETE CASCADE,
    -- Empty for the events without a key.
    key             text COLLATE "C" NOT NULL,
    -- 0 in the order 'key'.
    event           bigint NOT NULL,
    -- The lane's events up to here are done. If tries > 0, the lane is stuck on the next sequence.
    cursor          bigint NOT NULL,
    tries           integer NOT NULL,
    strikes         integer NOT NULL,
    error_code      text,
    reason          text,
    failing_since   timestamptz,
    next_attempt_at timestamptz,
    PRIMARY KEY (subscription, key, event)
) WITH (fillfactor = 70);

-- Only the rows of version 1 have their own `data`. See the view hookrail.parked_events.
ALTER TABLE hookrail.parked ADD COLUMN key text COLLATE "C";

-- The data of parked events that retention has removed from their feed, once for all subscriptions.
CREATE TABLE hookrail.parked_data (
    repository text COLLATE "C" NOT NULL,
    sequence   bigint NOT NULL,
    data       text NOT NULL,
    PRIMARY KEY (repository, sequence)
);

-- A 'retry_all' command has tried the parked events up to `sequence`, and ends at `last_sequence`.
ALTER TABLE hookrail.commands ADD COLUMN last_sequence bigint,
    DROP CONSTRAINT commands_kind_check, ADD CHECK (kind IN ('test', 'retry', 'retry_all', 'resend'));

-- A subscription's latest bulk resend. The events after `cursor` and up to `through` are still to be sent.
CREATE TABLE hookrail.resends (
    subscription bigint PRIMARY KEY REFERENCES hookrail.subscriptions ON DELETE CASCADE,
    id           bigint NOT NULL,
    cursor       bigint NOT NULL,
    through      bigint NOT NULL,
    -- The subscription's own cursor when the resend began. Later events are resent only if the subscription is done
    -- with them.
    done_through bigint NOT NULL,
    key          text COLLATE "C",
    action       text,
    since        timestamptz NOT NULL,
    until        timestamptz,
    total        bigint NOT NULL,
    delivered    bigint NOT NULL DEFAULT 0,
    failed       bigint NOT NULL DEFAULT 0,
    started_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    ended_at     timestamptz,
    cancelled    boolean NOT NULL DEFAULT false,
    -- These four are set while the resend waits to retry an event.
    failing_sequence bigint,
    error_code       text,
    reason           text,
    next_attempt_at  timestamptz
);

-- The console's forms that have been submitted, so that none acts twice.
CREATE TABLE hookrail.submissions (
    hash         bytea PRIMARY KEY,
    submitted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The response: null while the form is being processed, and empty once it is no longer kept. It is encrypted with a
    -- key that only the browser can supply.
    answer       bytea
);

-- The subscription's name and its URL's origin when the alert was raised.
ALTER TABLE hookrail.alerts ADD COLUMN name text, ADD COLUMN origin text;

-- For a token that stands for portal access, the hash of the admin token that issued it.
ALTER TABLE hookrail.tokens ADD COLUMN issued_by bytea;
CREATE INDEX ON hookrail.tokens (created_at, id) WHERE issued_by IS NULL;
CREATE INDEX ON hookrail.tokens (repository);

-- A tenant's sign-in records its repository, and the URL to return to.
ALTER TABLE hookrail.sign_ins ADD COLUMN tenant text COLLATE "C", ADD COLUMN return_url text;

-- The catalogue of actions.
CREATE TABLE hookrail.actions (
    name        text COLLATE "C" PRIMARY KEY,
    description text NOT NULL,
    example     text
);

CREATE TABLE hookrail.repository_settings (
    repository text COLLATE "C" PRIMARY KEY,
    notify     text[] NOT NULL,
    return_url text
);

-- The latest state of a subscription to mail to one address. The row exists from the failure until the recovery is
-- mailed.
CREATE TABLE hookrail.reports (
    subscription    bigint NOT NULL,
    topic           text NOT NULL,
    address         text COLLATE "C" NOT NULL,
    news            text NOT NULL,
    since           timestamptz NOT NULL,
    error_code      text,
    reason          text,
    -- The subscription's last success, as last seen while it was failing.
    last_success_at timestamptz,
    noted_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_unsent       boolean NOT NULL DEFAULT true,
    PRIMARY KEY (subscription, topic, address)
);
CREATE INDEX ON hookrail.reports (address, topic) WHERE is_unsent;

-- The rate limit and the claim for the mail to one address on one topic.
CREATE TABLE hookrail.mailboxes (
    address       text COLLATE "C" NOT NULL,
    topic         text NOT NULL,
    -- From this time on, earlier mails no longer count towards the rate limit.
    rested_at     timestamptz NOT NULL DEFAULT now(),
    next_mail_at  timestamptz NOT NULL DEFAULT now(),
    refusals      integer NOT NULL DEFAULT 0,
    -- The worker that is sending a mail to this address.
    claimed_by    bigint,
    claimed_until timestamptz,
    PRIMARY KEY (address, topic)
);

ALTER TABLE hookrail.inbox ADD COLUMN key text;
