-- Version 2. Functions and views are not here: see functions/.
--
-- A version 1 worker checks the schema only at its start. Renaming meta.changed and workers.alive_at, and
-- dropping hookrail.progress_of, stops one that still runs from renewing or taking a lease, giving out
-- sequences, changing subscriptions and running retention.
--
-- The tables are altered in the order in which workers lock them. The inbox is not locked at all.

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
