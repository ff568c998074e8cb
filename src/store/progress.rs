//! Cursors. The owner's write names the version that it was computed from, and fails if an
//! operator, another owner or a crash of the database has made the row another.

use std::collections::HashSet;

use super::seal::Sealer;
use super::statement::{OneOrMany, Params, Row, column, signed};
use super::subscriptions::Definition;
use super::{Conn, Key, Result, attempts};
use crate::model::attempt::{Attempt, Failure};
use crate::model::names::Sequence;
use crate::model::progress::Progress;
use crate::model::sharing::WorkerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// Rises with each new owner, and when an operator moves the cursor.
    pub epoch: i64,
    /// Rises with any other change that the owner must read.
    pub revision: i64,
    /// Counts the owners' writes.
    pub writes: i64,
}

/// All that an owner needs to go on.
pub struct Standing {
    pub version: Version,
    pub owner: Option<WorkerId>,
    pub progress: Progress,
    pub last_parked: Sequence,
    pub has_commands: bool,
    /// How many changes to any subscription or lease this has seen.
    pub changed: i64,
    /// Of a subscription made by the API, unless its revision is the known one.
    pub definition: Option<Definition>,
}

pub struct Save {
    pub key: Key,
    pub version: Version,
    pub progress: Progress,
    pub attempt: Option<Attempt>,
}

/// A success that changes nothing but the cursor and the time of the last success.
pub struct Delivery {
    pub key: Key,
    pub version: Version,
    pub attempt: Attempt,
}

pub(super) fn failure(row: &Row) -> Result<Option<Failure>> {
    let code_and_reason = row.get::<Option<_>>("error_code")?.zip(row.get("reason")?);
    Ok(code_and_reason.map(|(code, reason)| Failure { code, reason }))
}

pub(super) fn read(row: &Row) -> Result<Progress> {
    Ok(Progress {
        cursor: row.get("cursor")?,
        hold: row.get("hold")?,
        failures: row.count("failures")?,
        tries: row.count("tries")?,
        strikes: row.count("strikes")?,
        failure: failure(row)?,
        failing_since: row.get("failing_since")?,
        unsuccessful_since: row.get("unsuccessful_since")?,
        next_attempt_at: row.get("next_attempt_at")?,
        last_success_at: row.get("last_success_at")?,
    })
}

/// Takes subscriptions with the revision that is known of each. A deleted one is left out.
pub async fn load(conn: &mut Conn, wanted: &[(Key, Option<i64>)]) -> Result<Vec<(Key, Standing)>> {
    let sql = "
        SELECT p.*, s.rules, s.endpoint, (SELECT changed FROM hookrail.meta WHERE only_row),
               coalesce((SELECT sequence FROM hookrail.parked WHERE subscription = w.key ORDER BY sequence DESC LIMIT 1), 0) AS last_parked,
               (SELECT true FROM hookrail.commands WHERE subscription = w.key AND write IS NULL LIMIT 1) IS TRUE AS has_commands
        FROM (SELECT unnest($1), unnest($2)) w (key, revision), hookrail.progress_of(w.key) p
        LEFT JOIN LATERAL (SELECT rules, endpoint FROM hookrail.subscriptions
                           WHERE key = p.subscription AND maker <> 'file' AND p.revision IS DISTINCT FROM w.revision LIMIT 1) s ON true";
    conn.all(sql, &[&column(wanted, |(key, _)| key), &column(wanted, |(_, revision)| revision)], |row| {
        let standing = Standing {
            version: Version { epoch: row.get("epoch")?, revision: row.get("revision")?, writes: row.get("writes")? },
            owner: row.get("owner")?,
            progress: read(row)?,
            last_parked: row.get("last_parked")?,
            has_commands: row.get("has_commands")?,
            changed: row.get("changed")?,
            definition: row.get::<Option<String>>("rules")?.map(|_| Definition::read(row)).transpose()?,
        };
        Ok((row.get("subscription")?, standing))
    })
    .await
}

const SAVE: &str = "
    WITH given AS MATERIALIZED (
        SELECT g.*, (SELECT ctid FROM hookrail.progress p WHERE p.subscription = g.key AND p.lap = g.writes / 64 LIMIT 1) AS place
        FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
                     unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14), unnest($15), unnest($16),
                     unnest($17), unnest($18), unnest($19), unnest($20), unnest($21), unnest($22), unnest($23), unnest($24))
            g (key, epoch, revision, writes, cursor, hold, failures, tries,
               strikes, error_code, reason, failing_since, unsuccessful_since, next_attempt_at, last_success_at, sequence,
               last_sequence, at, duration_ms, status, action, attempt_code, attempt_reason, response)
    ), saved AS (
        UPDATE hookrail.progress p
        SET lap = (p.writes + 1) / 64, writes = p.writes + 1, cursor = g.cursor, hold = g.hold, failures = g.failures,
            tries = g.tries, strikes = g.strikes, error_code = g.error_code, reason = g.reason,
            failing_since = g.failing_since, unsuccessful_since = g.unsuccessful_since,
            next_attempt_at = g.next_attempt_at, last_success_at = g.last_success_at,
            successes = p.successes + (g.at IS NOT NULL AND g.attempt_code IS NULL)::integer
        FROM given g WHERE p.ctid = g.place AND (p.epoch, p.revision, p.writes) = (g.epoch, g.revision, g.writes)
        RETURNING p.subscription, p.writes, p.successes, g.sequence, g.last_sequence, g.at, g.duration_ms, g.status,
                  g.action, g.attempt_code, g.attempt_reason, g.response
    ), recorded AS (
        INSERT INTO hookrail.attempts SELECT * FROM saved WHERE at IS NOT NULL
    )
    SELECT ARRAY(SELECT subscription FROM saved) AS saved";

/// Saves cursors and attempts in one statement, and returns whose version was still current.
pub async fn save(conn: &mut Conn, sealer: Option<&Sealer>, saves: &[&Save]) -> Result<HashSet<Key>> {
    // Every statement that locks several of these rows does so in the order of their keys.
    let mut saves = saves.to_vec();
    saves.sort_unstable_by_key(|save| save.key);
    let all = || saves.iter().copied();
    let progress = column(all(), |save| &save.progress);
    let attempts = column(all(), |save| save.attempt.as_ref());
    let failures = column(&attempts, |attempt| attempt.and_then(|attempt| attempt.outcome.failure.as_ref()));
    let responses = column(all(), |save| attempts::seal_response(sealer?, save.key, save.attempt.as_ref()?));
    conn.one(
        SAVE,
        &[
            &column(all(), |save| save.key),
            &column(all(), |save| save.version.epoch),
            &column(all(), |save| save.version.revision),
            &column(all(), |save| save.version.writes),
            &column(&progress, |p| p.cursor),
            &column(&progress, |p| p.hold),
            &column(&progress, |p| signed(p.failures)),
            &column(&progress, |p| signed(p.tries)),
            &column(&progress, |p| signed(p.strikes)),
            &column(&progress, |p| p.failure.as_ref().map(|failure| failure.code)),
            &column(&progress, |p| p.failure.as_ref().map(|failure| &failure.reason)),
            &column(&progress, |p| p.failing_since),
            &column(&progress, |p| p.unsuccessful_since),
            &column(&progress, |p| p.next_attempt_at),
            &column(&progress, |p| p.last_success_at),
            &column(&attempts, |a| a.map(|a| a.sequence)),
            &column(&attempts, |a| a.and_then(|a| a.last_sequence)),
            &column(&attempts, |a| a.map(|a| a.at)),
            &column(&attempts, |a| a.map(|a| signed(a.duration.as_millis()))),
            &column(&attempts, |a| a.and_then(|a| a.outcome.status).map(i32::from)),
            &column(&attempts, |a| a.map(|a| &a.action)),
            &column(&failures, |f| f.map(|f| f.code)),
            &column(&failures, |f| f.map(|f| &f.reason)),
            &responses,
        ],
        |row| Ok(row.get::<Vec<Key>>("saved")?.into_iter().collect()),
    )
    .await
}

/// Saves the deliveries `$given`, finding each one's row by `$row`.
macro_rules! delivered {
    ($given:literal, $row:literal) => {
        concat!(
            "WITH saved AS (
                UPDATE hookrail.progress p
                SET lap = (p.writes + 1) / 64, writes = p.writes + 1, successes = p.successes + 1,
                    cursor = coalesce(g.last, g.first), last_success_at = g.at + make_interval(secs => g.ms / 1000::float8)
                FROM (SELECT ", $given, ") g (key, stamp, writes, first, last, at, ms, status, action, response)
                WHERE ", $row, " AND p.epoch + p.revision = g.stamp AND p.writes = g.writes
                RETURNING g.key, p.writes, p.successes, g.first, g.last, g.at, g.ms, g.status, g.action, g.response)
            INSERT INTO hookrail.attempts (subscription, write, successes, sequence, last_sequence, at, duration_ms, status, action, response)
            SELECT * FROM saved RETURNING subscription"
        )
    };
}

/// As [`save`], for the usual case. Setting a statement up costs more than its rows, so this one is
/// narrow, and a delivery that comes alone goes without arrays.
pub async fn save_deliveries(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    deliveries: &[&Delivery],
) -> Result<HashSet<Key>> {
    let mut all = deliveries.to_vec();
    all.sort_unstable_by_key(|delivery| delivery.key);
    let sql = match all.len() {
        1 => delivered!("$1, $2, $3, $4, $5, $6, $7, $8, $9, $10", "p.subscription = g.key AND p.lap = g.writes / 64"),
        _ => delivered!(
            "unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), unnest($9), unnest($10)",
            "p.ctid = (SELECT ctid FROM hookrail.progress WHERE subscription = g.key AND lap = g.writes / 64)"
        ),
    };
    let params: Params = &[
        &OneOrMany::of(&all, |d| d.key),
        &OneOrMany::of(&all, |d| d.version.epoch + d.version.revision),
        &OneOrMany::of(&all, |d| d.version.writes),
        &OneOrMany::of(&all, |d| d.attempt.sequence),
        &OneOrMany::of(&all, |d| d.attempt.last_sequence),
        &OneOrMany::of(&all, |d| d.attempt.at),
        &OneOrMany::of(&all, |d| signed(d.attempt.duration.as_millis())),
        &OneOrMany::of(&all, |d| d.attempt.outcome.status.map(i32::from)),
        &OneOrMany::of(&all, |d| &d.attempt.action),
        &OneOrMany::of(&all, |d| attempts::seal_response(sealer?, d.key, &d.attempt)),
    ];
    Ok(conn.all(sql, params, |row| row.get("subscription")).await?.into_iter().collect())
}

/// Keeps the owner from writing until the transaction ends.
pub async fn lock(conn: &mut Conn, key: Key) -> Result<Progress> {
    conn.one("SELECT * FROM hookrail.progress WHERE subscription = $1 FOR NO KEY UPDATE", &[&key], read).await
}

/// An operator's change to what [`lock`] returned. The owner reads it before its next request.
pub async fn overrule(conn: &mut Conn, key: Key, progress: &Progress) -> Result<()> {
    let sql = "
        UPDATE hookrail.progress
        SET revision = revision + 1, epoch = epoch + (cursor <> $2)::integer, cursor = $2, hold = $3, failures = $4,
            tries = $5, strikes = $6, error_code = $7, reason = $8, failing_since = $9, unsuccessful_since = $10,
            next_attempt_at = $11
        WHERE subscription = $1";
    let failure = progress.failure.as_ref();
    conn.run(
        sql,
        &[
            &key,
            &progress.cursor,
            &progress.hold,
            &signed(progress.failures),
            &signed(progress.tries),
            &signed(progress.strikes),
            &failure.map(|failure| failure.code),
            &failure.map(|failure| &failure.reason),
            &progress.failing_since,
            &progress.unsuccessful_since,
            &progress.next_attempt_at,
        ],
    )
    .await
}

/// Ends any wait for a retry, and has the owners read their subscriptions again.
pub async fn end_waits(conn: &mut Conn, keys: &[Key]) -> Result<()> {
    let sql =
        "UPDATE hookrail.progress SET revision = revision + 1, next_attempt_at = NULL WHERE subscription = ANY ($1)";
    conn.run(sql, &[&keys]).await
}
