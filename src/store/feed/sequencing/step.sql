-- Calls hookrail.step. The offered drafts arrive as one array for each field.
SELECT seen::text, waiting, waiting_from, waiting_to, last_move, change_count, verdicts, originals, sequences, timestamps,
       published, conflict_repositories, conflict_keys, moved_repositories, moved_heads, is_stale
FROM hookrail.step(
    server_start => $1, seen => $2::pg_snapshot, waiting => $3, waiting_from => $4, waiting_to => $5, last_move => $6,
    change_count => $7,
    offered => ARRAY(
        SELECT (request, statement_timestamp(), repository, action, artifact_id, detail, project, idempotency_key, data, key,
                list_length)::hookrail.new_event
        FROM (SELECT unnest($8) AS request, unnest($9) AS repository, unnest($10) AS action, unnest($11) AS artifact_id,
                     unnest($12) AS detail, unnest($13) AS project, unnest($14) AS idempotency_key, unnest($15) AS data,
                     unnest($16) AS key, unnest($17) AS list_length) given))
