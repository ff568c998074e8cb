-- Records that the current change touches the subscriptions $1.
INSERT INTO hookrail.changes SELECT (SELECT change_count FROM hookrail.meta WHERE only_row), unnest($1) ON CONFLICT DO NOTHING
