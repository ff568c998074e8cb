-- Finds the recipients of mail about a subscription, and the reports that are due.

-- Returns who is told about a subscription to the repository `name`: the operator's addresses, and for a tenant's
-- subscription also those of its repository.
CREATE FUNCTION hookrail.recipients(name text, manager text) RETURNS TABLE (address text, topic text) LANGUAGE sql STABLE AS $$
    SELECT unnest(r.notify), CASE WHEN r.repository <> 'hookrail' THEN 'customer' WHEN manager = 'tenant' THEN 'tenants' ELSE 'own' END
    FROM hookrail.repository_settings r WHERE r.repository IN ('hookrail', CASE WHEN manager = 'tenant' THEN name END)
$$;

-- Returns the unsent reports of one mailbox. A report that does not match the subscription's current state is held back
-- until it does, or is replaced.
CREATE FUNCTION hookrail.due_reports(recipient text, about text) RETURNS SETOF hookrail.reports LANGUAGE sql STABLE AS $$
    SELECT r.* FROM hookrail.reports r, LATERAL (SELECT * FROM hookrail.states WHERE key = r.subscription LIMIT 1) s
    WHERE r.address = recipient COLLATE "C" AND r.topic = about AND r.is_unsent
      AND CASE r.news WHEN 'recovered' THEN s.state NOT IN ('failing', 'disabled') ELSE s.state = r.news END
      AND (r.address, r.topic) IN (SELECT * FROM hookrail.recipients(s.repository, s.maker))
$$;
