//! Removes old rows, each statement a bounded step, so that deliveries go on beside it.

use super::{Conn, Key, Result};
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;

/// Successes of each subscription. Failures go by age alone, unless a tenant could pile them up.
const KEPT: i64 = 10_000;

/// The attempts of one subscription that are to go.
pub struct Surplus {
    key: Key,
    older_than: Timestamp,
    /// The successes up to this one go whatever their age.
    successes: i64,
    /// So do the failures up to this write.
    failures: i64,
    /// Where the last step ended.
    after: i64,
}

pub async fn surplus_attempts(conn: &mut Conn, older_than: Timestamp) -> Result<Vec<Surplus>> {
    let sql = "
        SELECT key, p.successes - $2 AS successes, coalesce(f.write, 0) AS failures
        FROM hookrail.subscriptions s CROSS JOIN hookrail.progress_of(key) p
        LEFT JOIN LATERAL (
            SELECT write FROM hookrail.attempts
            WHERE s.maker = 'tenant' AND p.unsuccessful_since IS NOT NULL AND p.writes - p.successes > $2
              AND subscription = key AND error_code IS NOT NULL ORDER BY write DESC OFFSET $2 LIMIT 1) f ON true
        WHERE f.write IS NOT NULL
           OR (SELECT at FROM hookrail.attempts WHERE subscription = key ORDER BY write LIMIT 1) < $1
           OR (p.successes > $2 AND p.successes - $2 >= (
                  SELECT successes FROM hookrail.attempts
                  WHERE subscription = key AND error_code IS NULL ORDER BY write LIMIT 1))";
    conn.all(sql, &[&older_than, &KEPT], |row| {
        Ok(Surplus {
            key: row.get("key")?,
            older_than,
            successes: row.get("successes")?,
            failures: row.get("failures")?,
            after: 0,
        })
    })
    .await
}

/// Returns whether another step is needed.
pub async fn trim_attempts(conn: &mut Conn, surplus: &mut Surplus) -> Result<bool> {
    let sql = "
        WITH seen AS MATERIALIZED (
            SELECT ctid, write, at < $3 OR (write <= $5 AND error_code IS NOT NULL) AS old,
                   successes <= $4 AS early, error_code IS NULL AS succeeded
            FROM hookrail.attempts WHERE subscription = $1 AND write > $2 ORDER BY write LIMIT 5000
        ), gone AS (
            DELETE FROM hookrail.attempts WHERE ctid = ANY (ARRAY(SELECT ctid FROM seen WHERE old OR (early AND succeeded)))
        )
        SELECT max(write) AS last FROM seen HAVING count(*) = 5000 AND (bool_or(old OR early) OR max(write) < $5)";
    let Surplus { key, older_than, successes, failures, after } = &*surplus;
    let last = conn.optional(sql, &[key, after, older_than, successes, failures], |row| row.get("last")).await?;
    Ok(last.map(|last| surplus.after = last).is_some())
}

/// Deleted subscriptions that still have attempts.
pub async fn orphans(conn: &mut Conn) -> Result<Vec<Key>> {
    let sql = "
        WITH RECURSIVE known (key) AS (
            SELECT min(subscription) FROM hookrail.attempts
            UNION ALL SELECT (SELECT min(subscription) FROM hookrail.attempts WHERE subscription > key) FROM known WHERE key IS NOT NULL)
        SELECT key FROM known WHERE key IS NOT NULL AND (SELECT true FROM hookrail.subscriptions s WHERE s.key = known.key) IS NULL";
    conn.all(sql, &[], |row| row.get("key")).await
}

pub async fn erase_attempts(conn: &mut Conn, key: Key) -> Result<()> {
    let mut all = Surplus { key, older_than: Timestamp::FAR_FUTURE, successes: 0, failures: 0, after: 0 };
    while trim_attempts(conn, &mut all).await? {}
    Ok(())
}

/// Those whose oldest event is older than this.
pub async fn feeds_older_than(conn: &mut Conn, time: Timestamp) -> Result<Vec<Repository>> {
    let sql = "SELECT repository FROM hookrail.feeds f
               WHERE (SELECT stamped_at FROM hookrail.events WHERE repository = f.repository ORDER BY sequence LIMIT 1) < $1";
    conn.all(sql, &[&time], |row| row.get("repository")).await
}

/// Removes some of a feed's first events, none of which any subscription waits for, and returns
/// whether there were any.
pub async fn trim_feed(conn: &mut Conn, repository: &Repository, older_than: Timestamp) -> Result<bool> {
    let needless = "
        SELECT coalesce((SELECT through FROM hookrail.trims WHERE repository = $1), 0) AS trimmed,
               least((SELECT head FROM hookrail.feed($1)), min(cursor)) AS through
        FROM hookrail.subscriptions, hookrail.progress_of(key) WHERE repository = $1";
    let record = "INSERT INTO hookrail.trims VALUES ($1, $2, false)
                  ON CONFLICT (repository) DO UPDATE SET through = excluded.through, erased = false";
    conn.transaction(async |conn| {
        // A replay holds this lock too, so no cursor moves back meanwhile.
        conn.run("SELECT FROM hookrail.meta WHERE only_row FOR UPDATE", &[]).await?;
        let range = conn.one(needless, &[repository], |row| Ok((row.get("trimmed")?, row.get("through")?))).await?;
        let Some(last) = remove_events(conn, repository, range, older_than).await? else { return Ok(false) };
        conn.run(record, &[repository, &last]).await.map(|()| true)
    })
    .await
}

/// Removes up to 5000 events and about 32 MiB from the start of a range, and returns the last.
async fn remove_events(
    conn: &mut Conn,
    repository: &Repository,
    (after, through): (Sequence, Sequence),
    older_than: Timestamp,
) -> Result<Option<Sequence>> {
    let sql = "
        WITH gone AS (
            DELETE FROM hookrail.events WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, stamped_at, sum(coalesce(octet_length(data), 0)) OVER (ORDER BY sequence) AS bytes
                    FROM hookrail.events WHERE repository = $1 AND sequence > $2 AND sequence <= $3 ORDER BY sequence LIMIT 5000) first
                WHERE stamped_at < $4 AND bytes <= 33554432))
            RETURNING sequence)
        SELECT max(sequence) AS last FROM gone";
    conn.one(sql, &[repository, &after, &through, &older_than], |row| row.get("last")).await
}

/// Removes what is left of erased repositories' events.
pub async fn finish_erasing(conn: &mut Conn, only: Option<&Repository>) -> Result<()> {
    let sql = "SELECT repository, through FROM hookrail.trims t WHERE ($1 IS NULL OR repository = $1)
               AND through >= (SELECT sequence FROM hookrail.events WHERE repository = t.repository ORDER BY sequence LIMIT 1)";
    for (repository, through) in
        conn.all(sql, &[&only], |row| Ok((row.get("repository")?, row.get("through")?))).await?
    {
        let mut after = Sequence::ZERO;
        while let Some(last) = remove_events(conn, &repository, (after, through), Timestamp::FAR_FUTURE).await? {
            after = last;
        }
    }
    Ok(())
}

pub async fn remove_expired(conn: &mut Conn) -> Result<()> {
    conn.run("DELETE FROM hookrail.sign_ins WHERE expires_at < now()", &[]).await?;
    conn.run("DELETE FROM hookrail.commands WHERE expires_at < now() - interval '1 minute'", &[]).await
}
