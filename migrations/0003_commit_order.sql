-- Schema version 3. The functions and views are in functions/.

ALTER TABLE hookrail.resends
    -- JSON: the subscription's filter when the events were counted. An event must match it, and the current one.
    ADD COLUMN counted_filter text NOT NULL DEFAULT '{}',
    -- The events that were still waiting then, packed as progress.open is, from `through` downwards.
    ADD COLUMN left_out       bytea NOT NULL DEFAULT '';
