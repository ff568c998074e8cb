-- Calls hookrail.step. The offered drafts arrive as one array for each field.
SELECT seen::text, waiting, waiting_from, waiting_to, last_move, verdicts, kept, sequences, timestamps, published,
       conflict_repositories, conflict_keys, moved_repositories, moved_heads, change_count, is_stale
FROM hookrail.step($1, $2::pg_snapshot, $3, $4, $5, $6, $7, ARRAY(
    SELECT (request, statement_timestamp(), repository, action, artifact_id, detail, project, idempotency_key, data, key,
            list_length)::hookrail.new_event
    FROM (SELECT unnest($8), unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16),
                 unnest($17))
        given (request, repository, action, artifact_id, detail, project, idempotency_key, data, key, list_length)))
