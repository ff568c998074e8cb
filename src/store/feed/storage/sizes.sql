-- Returns the tables' sizes on disk, including their indexes and the space of deleted rows.
SELECT pg_total_relation_size('hookrail.events') + pg_total_relation_size('hookrail.inbox') AS events,
       pg_total_relation_size('hookrail.attempts') AS history,
       pg_total_relation_size('hookrail.parked') + pg_total_relation_size('hookrail.parked_data') AS parked
