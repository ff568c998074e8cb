-- hookrail.publish, which applications call. An upgrade replaces it in place: dropping it would drop its
-- grants, and fail the calls that are running.
--
-- Its limits are those of an HTTP publish, whose constants are in src/model/event/. They are literals here, since
-- PL/pgSQL would set a constant up anew in every call.

CREATE FUNCTION hookrail.refuse(problem text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'hookrail.publish: %', problem USING ERRCODE = 'invalid_parameter_value';
END $$;

CREATE OR REPLACE FUNCTION hookrail.publish(
    repository text, action text, data text DEFAULT NULL, artifact_id text DEFAULT NULL,
    detail text DEFAULT NULL, project text DEFAULT NULL, idempotency_key text DEFAULT NULL, key text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    brackets text;
BEGIN
    IF (octet_length(repository) <= 64 AND repository COLLATE "C" ~ '^[A-Za-z0-9][A-Za-z0-9_-]*$') IS NOT TRUE THEN
        PERFORM hookrail.refuse('repository must be 1 to 64 letters, digits, _ and -, starting with a letter or digit');
    ELSIF repository = 'hookrail' THEN
        PERFORM hookrail.refuse('the repository hookrail is reserved for notices');
    ELSIF (octet_length(action) <= 128 AND action COLLATE "C" ~ '^[A-Za-z0-9][A-Za-z0-9._-]*$') IS NOT TRUE THEN
        PERFORM hookrail.refuse('action must be 1 to 128 letters, digits, ., _ and -, starting with a letter or digit');
    ELSIF greatest(octet_length(artifact_id), octet_length(detail), octet_length(project), octet_length(idempotency_key)) > 2048 THEN
        PERFORM hookrail.refuse(CASE
            WHEN octet_length(artifact_id) > 2048 THEN 'artifact_id'
            WHEN octet_length(detail) > 2048 THEN 'detail'
            WHEN octet_length(project) > 2048 THEN 'project'
            ELSE 'idempotency_key' END || ' is over the limit of 2048 bytes');
    ELSIF octet_length(key) > 256 THEN
        PERFORM hookrail.refuse('key is over the limit of 256 bytes');
    END IF;

    -- Trimming is slow, and PostgreSQL prepares each expression that it reaches anew in every transaction. So the usual
    -- data, a small object, reaches few.
    IF data COLLATE "C" NOT LIKE '{%}' THEN
        data := nullif(btrim(data, E' \t\r\n'), 'null');
    END IF;
    -- Shorter data has no room for more than 128 pairs of brackets.
    IF octet_length(data) > 256 THEN
        IF octet_length(data) > 1048576 THEN
            PERFORM hookrail.refuse('data is over the limit of 1 MiB');
        -- Data with no more than 128 opening brackets cannot be nested too deeply, and skips the costly check.
        ELSIF octet_length(data) - octet_length(replace(replace(data, '[', ''), '{', '')) > 128 THEN
            -- Reduce the data to the brackets that are outside strings. Each pass of the loop then removes the innermost level.
            brackets := replace(data, E'\\\\', '');
            brackets := replace(brackets, E'\\"', '');
            brackets := regexp_replace(brackets COLLATE "C", '(?:"[^"]*"|[^][{}"])+', '', 'g');
            brackets := translate(brackets, '{}', '[]');
            FOR level IN 1..128 LOOP
                EXIT WHEN strpos(brackets, '[]') = 0;
                brackets := replace(brackets, '[]', '');
            END LOOP;
            IF strpos(brackets, '[]') > 0 THEN
                PERFORM hookrail.refuse('data is nested deeper than the limit of 128 levels');
            END IF;
        END IF;
    END IF;

    -- The cast to json checks the syntax, and unlike one to jsonb it leaves the text as it is.
    INSERT INTO hookrail.inbox (repository, action, artifact_id, detail, project, idempotency_key, data, key)
    VALUES (repository, action, artifact_id, detail, project, idempotency_key, data::json::text, nullif(key, ''));
END $$;

-- PostgreSQL does not cast json or jsonb to text implicitly, so each has an overload.
CREATE OR REPLACE FUNCTION hookrail.publish(
    repository text, action text, data json, artifact_id text DEFAULT NULL,
    detail text DEFAULT NULL, project text DEFAULT NULL, idempotency_key text DEFAULT NULL, key text DEFAULT NULL
) RETURNS void LANGUAGE sql AS $$
    SELECT hookrail.publish(repository, action, data::text, artifact_id, detail, project, idempotency_key, key)
$$;

CREATE OR REPLACE FUNCTION hookrail.publish(
    repository text, action text, data jsonb, artifact_id text DEFAULT NULL,
    detail text DEFAULT NULL, project text DEFAULT NULL, idempotency_key text DEFAULT NULL, key text DEFAULT NULL
) RETURNS void LANGUAGE sql AS $$
    SELECT hookrail.publish(repository, action, data::text, artifact_id, detail, project, idempotency_key, key)
$$;
