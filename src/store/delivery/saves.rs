//! Writes a subscription's progress and attempts for its owner.
//!
//! Each save names the row version that it was computed from. It has no effect if an operator, another owner or a crash
//! of the database has changed that version.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use super::attempts::seal_response;
use super::{commands, parked};
use crate::model::attempt::{Attempt, Trigger};
use crate::model::names::{EventKey, Repository, Sequence};
use crate::model::progress::{LaggingLane, LaneId};
use crate::schedule::{InFlight, Save, SendReason};
use crate::store::access::seal::Sealer;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{OneOrMany, Param, Statement, column, sql_file};
use crate::store::error::Result;
use crate::store::rows::{KeyRow, pack_open};
use crate::store::types::{SubscriptionKey, signed};

#[derive(Clone)]
pub struct KeyedSave {
    pub key: SubscriptionKey,
    pub save: Arc<Save>,
}

struct NewAttempt<'a> {
    key: SubscriptionKey,
    write: i64,
    /// The running counts within this save, up to and including this attempt.
    successes: i64,
    failures: i64,
    attempt: &'a Attempt,
    flight: &'a InFlight,
}

impl NewAttempt<'_> {
    /// `Trigger::Live` is stored as null, which keeps ordinary attempts out of the index `attempts_unusual`.
    fn trigger(&self) -> Option<Trigger> {
        self.attempt.trigger.filter(|trigger| *trigger != Trigger::Live)
    }

    /// Formats a batch's sequences as an array literal, since an array of arrays cannot be unnested row by row.
    fn sequences(&self) -> Option<String> {
        let listed = || Vec::from_iter(self.flight.sequences.iter().map(Sequence::to_string)).join(",");
        self.flight.has_gaps().then(|| format!("{{{}}}", listed()))
    }
}

struct LaneRow<'a> {
    key: SubscriptionKey,
    id: &'a LaneId,
    lagging: Option<&'a LaggingLane>,
}

impl KeyedSave {
    fn attempts(&self) -> impl Iterator<Item = NewAttempt<'_>> {
        let (mut successes, mut failures) = (0, 0);
        self.save.new_records().zip(self.save.version.writes + 1..).map(move |(record, write)| {
            successes += i64::from(record.attempt.succeeded());
            failures += i64::from(!record.attempt.succeeded());
            NewAttempt { key: self.key, write, successes, failures, attempt: &record.attempt, flight: &record.flight }
        })
    }

    fn lanes(&self) -> impl Iterator<Item = LaneRow<'_>> {
        let written = self.save.lagging.iter().map(|lane| (&lane.id, Some(lane)));
        let deleted = self.save.caught_up.iter().map(|id| (id, None));
        written.chain(deleted).map(|(id, lagging)| LaneRow { key: self.key, id, lagging })
    }
}

/// Sorts by key. Every statement that locks several progress rows does so in that order, to avoid deadlocks.
fn in_lock_order<'a>(saves: &[&'a KeyedSave]) -> Vec<&'a KeyedSave> {
    let mut saves = saves.to_vec();
    saves.sort_unstable_by_key(|save| save.key);
    saves
}

/// Saves progress, lagging lanes and attempts in one statement. Returns the subscriptions whose version was still
/// current, which are the ones that were saved.
pub async fn save(conn: &mut Conn, sealer: Option<&Sealer>, saves: &[&KeyedSave]) -> Result<HashSet<SubscriptionKey>> {
    let saves = in_lock_order(saves);
    let progress = column(&saves, |it| &it.save.progress);
    let windows = column(&saves, |it| it.save.position.window.as_ref());
    let attempts = Vec::from_iter(saves.iter().flat_map(|it| it.attempts()));
    let failures = column(&attempts, |row| row.attempt.outcome.failure.as_ref());
    let lanes = Vec::from_iter(saves.iter().flat_map(|it| it.lanes()));
    let stuck = column(&lanes, |row| row.lagging.and_then(|lane| lane.stuck.as_ref()));
    let saved: Vec<KeyRow> = conn
        .all(sql_file!(
            "saves/save.sql",
            column(&saves, |it| it.key),
            column(&saves, |it| it.save.version.epoch),
            column(&saves, |it| it.save.version.revision),
            column(&saves, |it| it.save.version.writes),
            column(&saves, |it| it.save.writes()),
            column(&saves, |it| it.attempts().last().map_or(0, |row| row.successes)),
            column(&progress, |p| p.cursor),
            column(&progress, |p| p.suspension),
            column(&progress, |p| signed(p.failures)),
            column(&progress, |p| signed(p.tries)),
            column(&progress, |p| signed(p.strikes)),
            column(&progress, |p| p.failure.as_ref().map(|failure| failure.code)),
            column(&progress, |p| p.failure.as_ref().map(|failure| &failure.reason)),
            column(&progress, |p| p.failing_since),
            column(&progress, |p| p.unsuccessful_since),
            column(&progress, |p| p.next_attempt_at),
            column(&progress, |p| p.last_success_at),
            column(&saves, |it| it.save.position.order),
            column(&windows, |w| w.map(|w| w.frontier)),
            column(&windows, |w| w.map(pack_open)),
            column(&windows, |w| w.map_or(0, |w| w.undone)),
            column(&saves, |it| it.attempts().last().map_or(0, |row| row.failures)),
            column(&attempts, |a| a.key),
            column(&attempts, |a| a.write),
            column(&attempts, |a| a.successes),
            column(&attempts, |a| a.attempt.sequence),
            column(&attempts, |a| a.attempt.last_sequence),
            column(&attempts, |a| a.attempt.at),
            column(&attempts, |a| signed(a.attempt.duration.as_millis())),
            column(&attempts, |a| a.attempt.outcome.status.map(i32::from)),
            column(&attempts, |a| &a.attempt.action),
            column(&failures, |f| f.map(|f| f.code)),
            column(&failures, |f| f.map(|f| &f.reason)),
            column(&attempts, |a| seal_response(sealer?, a.key, a.attempt)),
            column(&attempts, |a| (!a.attempt.succeeded()).then_some(a.failures)),
            column(&attempts, |a| a.attempt.format),
            column(&attempts, NewAttempt::trigger),
            column(&attempts, NewAttempt::sequences),
            column(&lanes, |l| l.key),
            column(&lanes, |l| l.id.key.as_ref().map_or("", EventKey::as_str)),
            column(&lanes, |l| l.id.event.unwrap_or(Sequence::ZERO)),
            column(&lanes, |l| l.lagging.map(|lane| lane.cursor)),
            column(&stuck, |s| signed(s.map_or(0, |s| s.tries))),
            column(&stuck, |s| signed(s.map_or(0, |s| s.strikes))),
            column(&stuck, |s| s.map(|s| s.failure.code)),
            column(&stuck, |s| s.map(|s| &s.failure.reason)),
            column(&stuck, |s| s.map(|s| s.since)),
            column(&stuck, |s| s.and_then(|s| s.next_attempt_at)),
        ))
        .await?;
    Ok(saved.into_iter().map(|row| row.subscription).collect())
}

/// Like [`save`], for saves that are [`Save::is_plain_success`]. Setting up a statement costs more than its rows do, so
/// this one has few columns, and a single success is sent without arrays.
pub async fn save_successes(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    saves: &[&KeyedSave],
) -> Result<HashSet<SubscriptionKey>> {
    fn statement(value: &str, row: &str) -> String {
        let values = Vec::from_iter((1..=12).map(|number| format!("{value}(${number})"))).join(", ");
        include_str!("saves/save_successes.sql").replace("{values}", &values).replace("{row}", row)
    }
    static ONE: LazyLock<String> = LazyLock::new(|| statement("", "p.subscription = g.key AND p.lap = g.writes / 64"));
    static MANY: LazyLock<String> = LazyLock::new(|| {
        let row = "p.ctid = (SELECT ctid FROM hookrail.progress WHERE subscription = g.key AND lap = g.writes / 64)";
        statement("unnest", row)
    });
    let saves = in_lock_order(saves);
    let all = Vec::from_iter(saves.iter().flat_map(|it| it.attempts().map(|row| (row, it.save.version))));
    let params: &[&dyn Param] = &[
        &OneOrMany::of(&all, |(a, _)| a.key),
        &OneOrMany::of(&all, |(_, version)| version.epoch + version.revision),
        &OneOrMany::of(&all, |(_, version)| version.writes),
        &OneOrMany::of(&all, |(a, _)| a.attempt.sequence),
        &OneOrMany::of(&all, |(a, _)| a.attempt.last_sequence),
        &OneOrMany::of(&all, |(a, _)| a.attempt.at),
        &OneOrMany::of(&all, |(a, _)| signed(a.attempt.duration.as_millis())),
        &OneOrMany::of(&all, |(a, _)| a.attempt.outcome.status.map(i32::from)),
        &OneOrMany::of(&all, |(a, _)| &a.attempt.action),
        &OneOrMany::of(&all, |(a, _)| seal_response(sealer?, a.key, a.attempt)),
        &OneOrMany::of(&all, |(a, _)| a.attempt.format),
        &OneOrMany::of(&all, |(a, _)| a.trigger()),
    ];
    let saved: Vec<KeyRow> = conn.all(Statement(if all.len() == 1 { &ONE } else { &MANY }, params)).await?;
    Ok(saved.into_iter().map(|row| row.subscription).collect())
}

/// Like [`save`], but also parks and unparks events, and records the results of commands.
/// Returns whether the version was still current. Must run in a transaction.
pub async fn save_with_effects(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    repository: &Repository,
    keyed: &KeyedSave,
) -> Result<bool> {
    if save(conn, sealer, &[keyed]).await?.is_empty() {
        return Ok(false);
    }
    let KeyedSave { key, save } = keyed;
    let parks = column(save.records.iter().filter(|record| record.parks), |record| record.attempt.sequence);
    if !parks.is_empty() {
        parked::park(conn, *key, repository, &parks).await?;
    }
    if !save.unparks.is_empty() {
        parked::remove(conn, *key, &save.unparks).await?;
    }
    for (record, write) in save.new_records().zip(save.version.writes + 1..) {
        if let SendReason::Command(command) = record.flight.reason {
            commands::note_attempt(conn, *key, command, record, write).await?;
        }
    }
    Ok(true)
}
