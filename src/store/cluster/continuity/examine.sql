SELECT * FROM hookrail.examine(
    version => $1, known_installations => $2, address => $3, admin_token => $4, witness => $5, worker => $6,
    may_wait => $7, seen_floor => $8, seen_move => $9, seen_changes => $10)
