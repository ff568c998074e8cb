-- The mailbox $1, $2 was told of the subscriptions $3, as they were noted at the times $4. A recovery ends the matter.
WITH told AS (SELECT * FROM unnest($3, $4) told (subscription, noted_at)), ended AS (
    DELETE FROM hookrail.reports r USING told
    WHERE (r.subscription, r.topic, r.address, r.noted_at) = (told.subscription, $2, $1, told.noted_at) AND r.news = 'recovered'
)
UPDATE hookrail.reports r SET is_unsent = false FROM told
WHERE (r.subscription, r.topic, r.address, r.noted_at) = (told.subscription, $2, $1, told.noted_at) AND r.news <> 'recovered'
