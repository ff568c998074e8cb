//! Writes a subscription's progress and attempts for its owner. Only the RecorderActor calls this, and
//! [`super::save_rows`] lists the columns.
//!
//! Each save names the row version that it was computed from. It has no effect if an operator, another owner or a crash
//! of the database has changed that version.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::save_rows::{LaneUpdate, NewAttempt, ProgressUpdate};
use super::{commands, parked};
use crate::model::names::Repository;
use crate::model::notice::{Notice, NoticeAction};
use crate::schedule::{Save, SendReason};
use crate::store::access::seal::Sealer;
use crate::store::db::conn::Conn;
use crate::store::db::row_set::{self, BoundRows, RowSet};
use crate::store::db::statement::{Statement, column};
use crate::store::error::Result;
use crate::store::notify::alerts;
use crate::store::rows::KeyRow;
use crate::store::types::SubscriptionKey;

const SAVE: &str = include_str!("saves/save.sql");
const SAVE_SUCCESSES: &str = include_str!("saves/save_successes.sql");

pub struct KeyedSave {
    pub key: SubscriptionKey,
    pub repository: Repository,
    pub save: Arc<Save>,
    /// The notice to publish with a save that disables the subscription.
    pub notice: Option<Box<Notice>>,
}

/// Sorts by key. Every statement that locks several progress rows does so in that order, to avoid deadlocks.
fn in_lock_order<'a>(saves: &[&'a KeyedSave]) -> Vec<ProgressUpdate<'a>> {
    let mut updates = Vec::from_iter(saves.iter().map(|keyed| ProgressUpdate { key: keyed.key, save: &keyed.save }));
    updates.sort_unstable_by_key(|update| update.key);
    updates
}

/// Saves progress, lagging lanes and attempts in one statement. Returns the subscriptions whose version was still
/// current, which are the ones that were saved.
pub async fn save(conn: &mut Conn, sealer: Option<&Sealer>, saves: &[&KeyedSave]) -> Result<HashSet<SubscriptionKey>> {
    static SQL: OnceLock<String> = OnceLock::new();
    let progress = in_lock_order(saves);
    let attempts = Vec::from_iter(progress.iter().flat_map(|update| update.attempts()));
    let lanes = Vec::from_iter(progress.iter().flat_map(|update| update.lanes()));
    let sets = bind_save(&progress, &attempts, &lanes, sealer);
    run(conn, SQL.get_or_init(|| row_set::expand(SAVE, &sets)), &sets).await
}

fn bind_save<'a>(
    progress: &'a [ProgressUpdate<'a>],
    attempts: &'a [NewAttempt<'a>],
    lanes: &'a [LaneUpdate<'a>],
    sealer: Option<&Sealer>,
) -> [BoundRows<'a>; 3] {
    [
        ProgressUpdate::bind(RowSet::new("progress", progress)),
        NewAttempt::bind(RowSet::new("attempts", attempts), sealer),
        LaneUpdate::bind(RowSet::new("lanes", lanes)),
    ]
}

/// Like [`save`], for saves that are [`Save::is_plain_success`]. Setting up a statement costs more than its rows do, so
/// this one has few columns, and a single success is sent without arrays.
pub async fn save_successes(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    saves: &[&KeyedSave],
) -> Result<HashSet<SubscriptionKey>> {
    static SQL_FOR_ONE: OnceLock<String> = OnceLock::new();
    static SQL_FOR_MANY: OnceLock<String> = OnceLock::new();
    const BY_KEY: &str = "p.subscription = a.subscription AND p.lap = (a.write - 1) / 64";
    /// Unlike a join on the key, this is planned as one lookup for each row whatever the statistics say.
    const BY_CTID: &str = "p.ctid = (SELECT ctid FROM hookrail.progress WHERE subscription = a.subscription AND lap = (a.write - 1) / 64)";
    let attempts = Vec::from_iter(in_lock_order(saves).into_iter().flat_map(ProgressUpdate::attempts));
    let (rows, sql, finds_progress) = match &*attempts {
        [only] => (RowSet::single("attempts", only), &SQL_FOR_ONE, BY_KEY),
        many => (RowSet::new("attempts", many), &SQL_FOR_MANY, BY_CTID),
    };
    let sets = [NewAttempt::bind_plain_successes(rows, sealer)];
    let sql = sql.get_or_init(|| row_set::expand(SAVE_SUCCESSES, &sets).replace("{finds_progress}", finds_progress));
    run(conn, sql, &sets).await
}

async fn run(conn: &mut Conn, sql: &str, sets: &[BoundRows<'_>]) -> Result<HashSet<SubscriptionKey>> {
    let saved: Vec<KeyRow> = conn.all(Statement(sql, &row_set::params(sets))).await?;
    Ok(saved.into_iter().map(|row| row.subscription).collect())
}

/// Like [`save`], for a save that [`Save::has_effects`]: it also parks and unparks events, records the results of
/// commands and publishes the notice. Returns whether the version was still current. Must run in a transaction.
pub async fn save_with_effects(conn: &mut Conn, sealer: Option<&Sealer>, keyed: &KeyedSave) -> Result<bool> {
    if save(conn, sealer, &[keyed]).await?.is_empty() {
        return Ok(false);
    }
    let KeyedSave { key, repository, save, notice } = keyed;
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
    if let Some(notice) = notice {
        alerts::publish(conn, NoticeAction::Disabled, std::slice::from_ref(notice)).await?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use diesel::pg::Pg;
    use diesel::prelude::*;
    use diesel::query_builder::QueryFragment;

    use super::*;
    use crate::store::schema::{attempts, lagging, progress};

    /// Returns the columns that `select_all` reads, and that the save does not name between `start` and `end`.
    fn left_out(select_all: impl QueryFragment<Pg>, start: &str, end: &str) -> Vec<String> {
        let sql = row_set::expand(SAVE, &bind_save(&[], &[], &[], None));
        let part = sql.split_once(start).unwrap().1.split_once(end).unwrap().0;
        let written = Vec::from_iter(part.split([' ', '\n', ',', '(', ')']));
        let select_all = diesel::debug_query(&select_all).to_string();
        let columns = select_all.split_once(" FROM ").unwrap().0.split(", ");
        let names = columns.map(|column| column.rsplit('.').next().unwrap().trim_matches('"'));
        names.filter(|name| !written.contains(name)).map(String::from).collect()
    }

    #[test]
    fn a_save_writes_every_column_that_is_the_owners() {
        let of_attempts = left_out(attempts::table.select(attempts::all_columns), "INTO hookrail.attempts", "SELECT");
        assert_eq!(of_attempts, [""; 0]);
        let of_lanes = left_out(lagging::table.select(lagging::all_columns), "INTO hookrail.lagging", "SELECT");
        assert_eq!(of_lanes, [""; 0]);
        let of_progress = left_out(progress::table.select(progress::all_columns), "UPDATE hookrail.progress", "FROM");
        assert_eq!(of_progress, ["subscription", "epoch", "revision", "owner", "wakes"]);
    }
}
