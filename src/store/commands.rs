//! Requests that any worker leaves for a subscription's owner, which sends them between its own.

use std::time::Duration;

use diesel::prelude::*;

use super::attempts::{self, Recorded};
use super::conn::Conn;
use super::error::Result;
use super::schema::{commands, from_now, progress, statement_timestamp};
use super::seal::Sealer;
use super::types::{SubscriptionKey, interval};
use crate::model::names::Sequence;
use crate::model::progress::CommandKind;

#[derive(Clone, Copy, Queryable, Selectable)]
#[diesel(table_name = commands)]
pub struct Command {
    pub id: i64,
    pub kind: CommandKind,
    /// Of the parked event to retry.
    pub sequence: Option<Sequence>,
}

/// Runs within [`super::manage`]. A command that is not begun within `lifetime` is not carried out.
pub async fn leave(
    conn: &mut Conn,
    key: SubscriptionKey,
    kind: CommandKind,
    sequence: Option<Sequence>,
    lifetime: Option<Duration>,
) -> Result<i64> {
    let owners_row = progress::table.filter(progress::subscription.eq(key));
    conn.execute(diesel::update(owners_row).set(progress::revision.eq(progress::revision + 1))).await?;
    let expiry = lifetime.map(|lifetime| commands::expires_at.eq(from_now(interval(lifetime)).nullable()));
    let command = (commands::subscription.eq(key), commands::kind.eq(kind), commands::sequence.eq(sequence), expiry);
    conn.one(diesel::insert_into(commands::table).values(command).returning(commands::id)).await
}

/// Those that someone waits for come first.
pub async fn next(conn: &mut Conn, key: SubscriptionKey) -> Result<Option<Command>> {
    let query = commands::table
        .filter(commands::subscription.eq(key).and(commands::write.is_null()))
        .filter(commands::expires_at.is_null().or(commands::expires_at.gt(statement_timestamp().nullable())))
        .order((commands::expires_at.is_null(), commands::id));
    conn.optional(query.select(Command::as_select()).limit(1)).await
}

pub async fn answer(conn: &mut Conn, key: SubscriptionKey, id: i64, attempt: i64) -> Result<()> {
    conn.execute(diesel::update(commands::table.find((key, id))).set(commands::write.eq(attempt))).await.map(drop)
}

pub async fn remove(conn: &mut Conn, key: SubscriptionKey, id: i64) -> Result<()> {
    conn.execute(diesel::delete(commands::table.find((key, id)))).await.map(drop)
}

pub async fn stop_retrying_all(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    let retries = commands::table.filter(commands::subscription.eq(key).and(commands::kind.eq(CommandKind::RetryAll)));
    conn.execute(diesel::delete(retries)).await.map(drop)
}

pub enum Answer {
    NotYet,
    Attempted(Recorded),
    /// Its subscription or its parked event is gone.
    Dropped,
}

pub async fn answer_to(conn: &mut Conn, sealer: Option<&Sealer>, key: SubscriptionKey, id: i64) -> Result<Answer> {
    Ok(match conn.optional(commands::table.find((key, id)).select(commands::write)).await? {
        Some(Some(write)) => attempts::find(conn, sealer, key, write).await?.map_or(Answer::Dropped, Answer::Attempted),
        Some(None) => Answer::NotYet,
        None => Answer::Dropped,
    })
}
