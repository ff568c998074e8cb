-- Version 2. Functions and views are not here: see functions/.
--
-- A version 1 worker checks the schema only at its start. Renaming meta.changed and workers.alive_at, and
-- dropping hookrail.progress_of, stops one that still runs from renewing or taking a lease, giving out
-- sequences, changing subscriptions and running retention.
--
-- The tables are altered in the order in which workers lock them. The inbox comes last, since applications
-- wait for that lock.

ALTER TABLE hookrail.life
    -- hookrail.place() when the row was written.
    ADD COLUMN place      text,
    -- The transaction that wrote the row. A copy of the row has another xmin.
    ADD COLUMN written_by xid;

ALTER TABLE hookrail.meta RENAME COLUMN changed TO change_count;
ALTER TABLE hookrail.meta
    -- A random id, which workers and their roots remember. Null until the first worker has run.
    ADD COLUMN installation      text,
    -- hookrail.identity() when a worker last looked.
    ADD COLUMN cluster           text,
    ADD COLUMN timeline          text,
    ADD COLUMN objects           text,
    -- Every feed appends above this, and above its head.
    ADD COLUMN sequence_floor    bigint NOT NULL DEFAULT 0,
    -- Why the floor was last raised.
    ADD COLUMN last_change       text,
    -- When the first worker joined after that.
    ADD COLUMN rejoined_at       timestamptz,
    -- This may be a copy, so no worker sends until it is adopted.
    ADD COLUMN held              boolean NOT NULL DEFAULT false,
    -- The last heartbeat of the workers whose rows are gone.
    ADD COLUMN last_heartbeat_at timestamptz;

ALTER TABLE hookrail.workers RENAME COLUMN alive_at TO heartbeat_at;

ALTER TABLE hookrail.subscriptions
    -- It was detached by a worker whose file is missing, which is no reason to forget it.
    ADD COLUMN awaits_file boolean NOT NULL DEFAULT false;
-- A fingerprint now covers only the fields whose edit ends the wait for a retry.
UPDATE hookrail.subscriptions SET fingerprint = NULL WHERE fingerprint IS NOT NULL;

ALTER TABLE hookrail.events ADD COLUMN key text COLLATE "C";
CREATE INDEX ON hookrail.events (repository, key, sequence) WHERE key IS NOT NULL;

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
    ADD COLUMN wakes          bigint NOT NULL DEFAULT 0;

-- The lanes that are stuck or far behind. A lane is the events of one key, or in the order 'none' one event.
CREATE TABLE hookrail.lagging (
    subscription    bigint NOT NULL REFERENCES hookrail.subscriptions ON DELETE CASCADE,
    -- Empty for the events without a key.
    key             text COLLATE "C" NOT NULL,
    -- 0 in the order 'key'.
    event           bigint NOT NULL,
    -- The lane's events up to here are done. With any tries, it is stuck on the next sequence.
    cursor          bigint NOT NULL,
    tries           integer NOT NULL,
    strikes         integer NOT NULL,
    error_code      text,
    reason          text,
    failing_since   timestamptz,
    next_attempt_at timestamptz,
    PRIMARY KEY (subscription, key, event)
) WITH (fillfactor = 70);

ALTER TABLE hookrail.parked ADD COLUMN key text COLLATE "C";

-- 'retry_all' has tried the parked events up to `sequence`, and ends with this one.
ALTER TABLE hookrail.commands ADD COLUMN last_sequence bigint;

ALTER TABLE hookrail.inbox ADD COLUMN key text;
