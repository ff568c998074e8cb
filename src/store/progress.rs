//! Cursors. The owner's write names the version that it was computed from, and fails if an
//! operator, another owner or a crash of the database has made the row another.

use std::collections::HashSet;
use std::sync::LazyLock;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Binary, Bool, Nullable, Text};

use super::attempts::seal_response;
use super::conn::Conn;
use super::definition::Definition;
use super::error::Result;
use super::rows::{KeyRow, ProgressRow};
use super::schema::progress;
use super::seal::Sealer;
use super::statement::{OneOrMany, Param, Statement, column, sql_file};
use super::types::{SubscriptionKey, signed};
use crate::model::attempt::Attempt;
use crate::model::names::Sequence;
use crate::model::progress::Progress;
use crate::model::sharing::WorkerId;
use crate::model::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, QueryableByName)]
#[diesel(table_name = progress)]
pub struct Version {
    /// Rises with each new owner, and when an operator moves the cursor.
    pub epoch: i64,
    /// Rises with any other change that the owner must read.
    pub revision: i64,
    /// Counts the owners' writes.
    pub writes: i64,
}

/// All that an owner needs to go on.
pub struct StoredProgress {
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

#[derive(QueryableByName)]
#[diesel(table_name = progress)]
struct LoadedRow {
    subscription: SubscriptionKey,
    owner: Option<WorkerId>,
    #[diesel(embed)]
    version: Version,
    #[diesel(embed)]
    progress: ProgressRow,
    #[diesel(sql_type = BigInt)]
    last_parked: Sequence,
    #[diesel(sql_type = Bool)]
    has_commands: bool,
    #[diesel(sql_type = BigInt)]
    change_count: i64,
    #[diesel(sql_type = Nullable<Text>)]
    rules: Option<String>,
    #[diesel(sql_type = Nullable<Binary>)]
    endpoint: Option<Vec<u8>>,
}

/// Takes subscriptions with the revision that is known of each. A deleted one is left out, and one
/// that cannot be read fails alone.
pub async fn load(
    conn: &mut Conn,
    wanted: &[(SubscriptionKey, Option<i64>)],
) -> Result<Vec<(SubscriptionKey, Result<StoredProgress>)>> {
    let (keys, revisions) = (column(wanted, |(key, _)| key), column(wanted, |(_, revision)| revision));
    let read = |row: LoadedRow| {
        Ok(StoredProgress {
            version: row.version,
            owner: row.owner,
            progress: row.progress.into(),
            last_parked: row.last_parked,
            has_commands: row.has_commands,
            changed: row.change_count,
            definition: row.rules.map(|rules| Definition::read(&rules, row.endpoint)).transpose()?,
        })
    };
    let rows: Vec<LoadedRow> = conn.all(sql_file!("progress_load", keys, revisions)).await?;
    Ok(rows.into_iter().map(|row| (row.subscription, read(row))).collect())
}

pub struct Save {
    pub key: SubscriptionKey,
    pub version: Version,
    pub progress: Progress,
    pub attempt: Option<Attempt>,
}

/// Saves cursors and attempts in one statement, and returns whose version was still current.
pub async fn save(conn: &mut Conn, sealer: Option<&Sealer>, saves: &[&Save]) -> Result<HashSet<SubscriptionKey>> {
    // Every statement that locks several of these rows does so in the order of their keys.
    let mut saves = saves.to_vec();
    saves.sort_unstable_by_key(|save| save.key);
    let all = || saves.iter().copied();
    let progress = column(all(), |save| &save.progress);
    let attempts = column(all(), |save| save.attempt.as_ref());
    let failures = column(&attempts, |attempt| attempt.and_then(|attempt| attempt.outcome.failure.as_ref()));
    let saved: Vec<KeyRow> = conn
        .all(sql_file!(
            "progress_save",
            column(all(), |save| save.key),
            column(all(), |save| save.version.epoch),
            column(all(), |save| save.version.revision),
            column(all(), |save| save.version.writes),
            column(&progress, |p| p.cursor),
            column(&progress, |p| p.hold),
            column(&progress, |p| signed(p.failures)),
            column(&progress, |p| signed(p.tries)),
            column(&progress, |p| signed(p.strikes)),
            column(&progress, |p| p.failure.as_ref().map(|failure| failure.code)),
            column(&progress, |p| p.failure.as_ref().map(|failure| &failure.reason)),
            column(&progress, |p| p.failing_since),
            column(&progress, |p| p.unsuccessful_since),
            column(&progress, |p| p.next_attempt_at),
            column(&progress, |p| p.last_success_at),
            column(&attempts, |a| a.map(|a| a.sequence)),
            column(&attempts, |a| a.and_then(|a| a.last_sequence)),
            column(&attempts, |a| a.map(|a| a.at)),
            column(&attempts, |a| a.map(|a| signed(a.duration.as_millis()))),
            column(&attempts, |a| a.and_then(|a| a.outcome.status).map(i32::from)),
            column(&attempts, |a| a.map(|a| &a.action)),
            column(&failures, |f| f.map(|f| f.code)),
            column(&failures, |f| f.map(|f| &f.reason)),
            column(all(), |save| seal_response(sealer?, save.key, save.attempt.as_ref()?)),
        ))
        .await?;
    Ok(saved.into_iter().map(|row| row.subscription).collect())
}

/// A success that changes nothing but the cursor and the time of the last success.
pub struct SaveSuccess {
    pub key: SubscriptionKey,
    pub version: Version,
    pub attempt: Attempt,
}

/// As [`save`], for the usual case. Setting a statement up costs more than its rows, so this one is
/// narrow, and a success that comes alone goes without arrays.
pub async fn save_successes(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    successes: &[&SaveSuccess],
) -> Result<HashSet<SubscriptionKey>> {
    fn statement(value: &str, row: &str) -> String {
        let values = Vec::from_iter((1..=10).map(|number| format!("{value}(${number})"))).join(", ");
        include_str!("sql/progress_save_successes.sql").replace("{values}", &values).replace("{row}", row)
    }
    static ONE: LazyLock<String> = LazyLock::new(|| statement("", "p.subscription = g.key AND p.lap = g.writes / 64"));
    static MANY: LazyLock<String> = LazyLock::new(|| {
        let row = "p.ctid = (SELECT ctid FROM hookrail.progress WHERE subscription = g.key AND lap = g.writes / 64)";
        statement("unnest", row)
    });
    let mut all = successes.to_vec();
    all.sort_unstable_by_key(|success| success.key);
    let params: &[&dyn Param] = &[
        &OneOrMany::of(&all, |s| s.key),
        &OneOrMany::of(&all, |s| s.version.epoch + s.version.revision),
        &OneOrMany::of(&all, |s| s.version.writes),
        &OneOrMany::of(&all, |s| s.attempt.sequence),
        &OneOrMany::of(&all, |s| s.attempt.last_sequence),
        &OneOrMany::of(&all, |s| s.attempt.at),
        &OneOrMany::of(&all, |s| signed(s.attempt.duration.as_millis())),
        &OneOrMany::of(&all, |s| s.attempt.outcome.status.map(i32::from)),
        &OneOrMany::of(&all, |s| &s.attempt.action),
        &OneOrMany::of(&all, |s| seal_response(sealer?, s.key, &s.attempt)),
    ];
    let saved: Vec<KeyRow> = conn.all(Statement(if all.len() == 1 { &ONE } else { &MANY }, params)).await?;
    Ok(saved.into_iter().map(|row| row.subscription).collect())
}

/// Keeps the owner from writing until the transaction ends.
pub async fn lock(conn: &mut Conn, key: SubscriptionKey) -> Result<Progress> {
    let row = progress::table.filter(progress::subscription.eq(key)).select(ProgressRow::as_select());
    conn.one::<ProgressRow>(row.for_no_key_update()).await.map(Progress::from)
}

/// An operator's change from `old`, which [`lock`] returned. The owner reads it before its next request.
pub async fn overrule(conn: &mut Conn, key: SubscriptionKey, old: &Progress, new: &Progress) -> Result<()> {
    let change = (
        progress::revision.eq(progress::revision + 1),
        progress::epoch.eq(progress::epoch + i64::from(new.cursor != old.cursor)),
        progress::cursor.eq(new.cursor),
        progress::hold.eq(new.hold),
        progress::failures.eq(signed(new.failures)),
        progress::tries.eq(signed(new.tries)),
        progress::strikes.eq(signed(new.strikes)),
        progress::error_code.eq(new.failure.as_ref().map(|failure| failure.code)),
        progress::reason.eq(new.failure.as_ref().map(|failure| &failure.reason)),
        progress::failing_since.eq(new.failing_since),
        progress::unsuccessful_since.eq(new.unsuccessful_since),
        progress::next_attempt_at.eq(new.next_attempt_at),
    );
    conn.execute(diesel::update(progress::table.filter(progress::subscription.eq(key))).set(change)).await.map(drop)
}

/// Ends any wait for a retry, and has the owners read their subscriptions again.
pub async fn end_waits(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    let change = (progress::revision.eq(progress::revision + 1), progress::next_attempt_at.eq(None::<Timestamp>));
    conn.execute(diesel::update(progress::table.filter(progress::subscription.eq_any(keys))).set(change))
        .await
        .map(drop)
}
