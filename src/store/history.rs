//! Detects that the database was restored, promoted or copied since workers last used it, and adopts such a database.
//! The rules are in `migrations/functions/history.sql`.

use diesel::dsl::{IntervalDsl, exists};
use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use super::conn::Conn;
use super::error::Result;
use super::feed;
use super::schema::{ago, events, feeds, meta, statement_timestamp, subscriptions};
use super::statement::{Statement, column, sql_file};
use crate::model::history::{Checkpoint, EventMark, HistoryChange, Installation};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::time::Timestamp;

/// What a worker would find if it started now.
#[derive(QueryableByName)]
pub struct Diagnosis {
    #[diesel(sql_type = Nullable<Text>)]
    pub change: Option<HistoryChange>,
    #[diesel(sql_type = Bool)]
    pub held: bool,
}

/// Diagnoses the database for a worker that has delivered for the installations in `known`. Writes nothing.
pub async fn diagnose(conn: &mut Conn, known: &[Installation]) -> Result<Diagnosis> {
    let address = conn.address();
    conn.one(Statement("SELECT * FROM hookrail.diagnose($1, $2)", &[&column(known, |known| &known.0), &address])).await
}

/// Returns the newest event of the feed that was appended to last.
pub async fn last_event(conn: &mut Conn) -> Result<Option<EventMark>> {
    let latest = feeds::table.order(feeds::moved.desc()).limit(1).select(feeds::repository);
    let Some(repository) = conn.optional::<Repository>(latest).await? else { return Ok(None) };
    let newest = events::table.filter(events::repository.eq(&repository)).order(events::sequence.desc()).limit(1);
    let found = conn.optional(newest.select((events::sequence, events::stamped_at))).await?;
    Ok(found.map(|(sequence, timestamp)| EventMark { repository, sequence, timestamp }))
}

/// Picks this database's checkpoint from a root's. If the database has lost that checkpoint's event, the result is one
/// that it cannot have reached, so `hookrail.examine` makes the sequences jump unless they have done so since.
pub async fn own_checkpoint(conn: &mut Conn, all: Vec<Checkpoint>) -> Result<Option<Checkpoint>> {
    let installation = conn.one::<Option<String>>(meta::table.find(true).select(meta::installation)).await?;
    let mut own = all.into_iter().find(|checkpoint| Some(&checkpoint.installation.0) == installation.as_ref());
    if let Some(Checkpoint { last_event: Some(event), last_move, .. }) = &mut own
        && is_lost(conn, event).await?
    {
        *last_move = i64::MAX;
    }
    Ok(own)
}

async fn is_lost(conn: &mut Conn, EventMark { repository, sequence, timestamp }: &EventMark) -> Result<bool> {
    Ok(
        match conn.optional::<Timestamp>(events::table.find((repository, sequence)).select(events::stamped_at)).await? {
            Some(stored) => stored != *timestamp,
            // Read second, since retention may be removing the event just now.
            None => feed::extent(conn, repository).await?.trimmed < *sequence,
        },
    )
}

/// Like [`diagnose`], but no worker can change the result until the transaction ends.
pub async fn lock_and_diagnose(conn: &mut Conn, known: &[Installation]) -> Result<Diagnosis> {
    feed::lock(conn).await?;
    diagnose(conn, known).await
}

/// Records that a worker joins. Returns whether the history has changed and the first join after that change was within
/// the last ten minutes.
pub async fn note_join(conn: &mut Conn) -> Result<bool> {
    let changed = meta::table.find(true).filter(meta::last_change.is_not_null());
    let first = diesel::update(changed.filter(meta::rejoined_at.is_null()));
    conn.execute(first.set(meta::rejoined_at.eq(statement_timestamp().nullable()))).await?;
    conn.one(diesel::select(exists(changed.filter(meta::rejoined_at.gt(ago(10.minutes()).nullable()))))).await
}

/// Returns up to ten of the original database's file subscriptions that are also in `ids`, or that a worker on this
/// copy declares.
pub async fn still_declared(
    conn: &mut Conn,
    found: &Diagnosis,
    ids: &[&SubscriptionId],
) -> Result<Vec<SubscriptionId>> {
    #[derive(QueryableByName)]
    #[diesel(table_name = subscriptions)]
    struct Row {
        id: SubscriptionId,
    }
    let rows: Vec<Row> =
        conn.all(sql_file!("history_still_declared", column(ids, |id| *id), found.change.is_some())).await?;
    Ok(rows.into_iter().map(|row| row.id).collect())
}

/// Gives this database a new installation id and ends its hold, so that its workers deliver.
pub async fn adopt(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.adopt()", &[])).await.map(drop)
}

/// Deletes the subscriptions, the tokens and the record of the secret key. The events are kept.
pub async fn forget_original(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.forget_original()", &[])).await.map(drop)
}
