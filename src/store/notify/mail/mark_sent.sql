-- Marks the reports on the subscriptions $3 as sent to the address $1 on the topic $2, unless they have changed since
-- the times $4. A report of a recovery is deleted instead.
WITH told AS (SELECT * FROM unnest($3, $4) told (subscription, noted_at)), ended AS (
    DELETE FROM hookrail.reports r USING told
    WHERE (r.subscription, r.topic, r.address, r.noted_at) = (told.subscription, $2, $1, told.noted_at) AND r.news = 'recovered'
)
UPDATE hookrail.reports r SET is_unsent = false FROM told
WHERE (r.subscription, r.topic, r.address, r.noted_at) = (told.subscription, $2, $1, told.noted_at) AND r.news <> 'recovered'
