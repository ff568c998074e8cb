-- Times by the database's clock, which all workers share.

CREATE FUNCTION hookrail.ago(span interval) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT statement_timestamp() - span
$$;

CREATE FUNCTION hookrail.from_now(span interval) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT statement_timestamp() + span
$$;
