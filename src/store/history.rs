//! Whether the database is the one that workers last used, and adopting one that is not.
//! `migrations/functions/history.sql` has the rules.

use diesel::dsl::{IntervalDsl, exists};
use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use super::conn::Conn;
use super::error::Result;
use super::feed;
use super::schema::{ago, meta, statement_timestamp, subscriptions};
use super::statement::{Statement, column, sql_file};
use crate::model::history::{HistoryChange, Installation};
use crate::model::names::SubscriptionId;

/// What a worker would find if it started now.
#[derive(QueryableByName)]
pub struct Diagnosis {
    #[diesel(sql_type = Nullable<Text>)]
    pub change: Option<HistoryChange>,
    #[diesel(sql_type = Bool)]
    pub held: bool,
}

/// For a worker that has sent for the installations in `known`. Nothing is written.
pub async fn diagnose(conn: &mut Conn, known: &[Installation]) -> Result<Diagnosis> {
    conn.one(Statement("SELECT * FROM hookrail.diagnose($1)", &[&column(known, |known| &known.0)])).await
}

/// As [`diagnose`]. No worker can change the answer until the transaction ends.
pub async fn lock_and_diagnose(conn: &mut Conn, known: &[Installation]) -> Result<Diagnosis> {
    feed::lock(conn).await?;
    diagnose(conn, known).await
}

/// Notes that a worker joins, and returns whether it is among the first since the history changed.
pub async fn note_join(conn: &mut Conn) -> Result<bool> {
    let changed = meta::table.find(true).filter(meta::last_change.is_not_null());
    let first = diesel::update(changed.filter(meta::rejoined_at.is_null()));
    conn.execute(first.set(meta::rejoined_at.eq(statement_timestamp().nullable()))).await?;
    conn.one(diesel::select(exists(changed.filter(meta::rejoined_at.gt(ago(10.minutes()).nullable()))))).await
}

/// The first few of the original's file subscriptions that these ids, or a worker on this copy, declare too.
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

/// Makes this database an installation of its own, whose workers send.
pub async fn adopt(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.adopt()", &[])).await.map(drop)
}

/// Drops the subscriptions, the tokens and the tie to the secret key. The events stay.
pub async fn forget_original(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.forget_original()", &[])).await.map(drop)
}
