-- The head of each of the repositories $1, in their order. An unused repository has 0.
SELECT coalesce((SELECT head FROM hookrail.feed(name)), 0) AS sequence
FROM unnest($1) WITH ORDINALITY given (name, n) ORDER BY n
