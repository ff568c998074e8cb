//! Requests that any worker leaves for a subscription's owner, which sends them between its own.

use std::time::Duration;

use super::attempts::{self, Recorded};
use super::seal::Sealer;
use super::statement::{Row, signed};
use super::{Conn, Key, Result};
use crate::model::names::Sequence;
use crate::model::words;

words! {
    Kind { Test = "test", Retry = "retry", RetryAll = "retry_all" }
}

#[derive(Clone, Copy)]
pub struct Command {
    pub id: i64,
    pub kind: Kind,
    /// Of the parked event to retry.
    pub sequence: Option<Sequence>,
}

/// Unless it is begun within `lifetime`, it is not carried out.
pub async fn leave(
    conn: &mut Conn,
    key: Key,
    kind: Kind,
    sequence: Option<Sequence>,
    lifetime: Option<Duration>,
) -> Result<i64> {
    let sql = "
        WITH noticed AS (UPDATE hookrail.progress SET revision = revision + 1 WHERE subscription = $1)
        INSERT INTO hookrail.commands (subscription, kind, sequence, expires_at)
        VALUES ($1, $2, $3, clock_timestamp() + $4 * interval '1 millisecond') RETURNING id";
    let lifetime = lifetime.map(|lifetime| signed(lifetime.as_millis()));
    conn.one(sql, &[&key, &kind, &sequence, &lifetime], |row| row.get("id")).await
}

/// Those that someone waits for come first.
pub async fn next(conn: &mut Conn, key: Key) -> Result<Option<Command>> {
    let sql = "SELECT id, kind, sequence FROM hookrail.commands
               WHERE subscription = $1 AND write IS NULL AND (expires_at IS NULL OR expires_at > clock_timestamp())
               ORDER BY expires_at IS NULL, id LIMIT 1";
    conn.optional(sql, &[&key], |row| {
        Ok(Command { id: row.get("id")?, kind: row.get("kind")?, sequence: row.get("sequence")? })
    })
    .await
}

pub async fn answer(conn: &mut Conn, key: Key, id: i64, attempt: i64) -> Result<()> {
    conn.run("UPDATE hookrail.commands SET write = $3 WHERE subscription = $1 AND id = $2", &[&key, &id, &attempt])
        .await
}

pub async fn remove(conn: &mut Conn, key: Key, id: i64) -> Result<()> {
    conn.run("DELETE FROM hookrail.commands WHERE subscription = $1 AND id = $2", &[&key, &id]).await
}

pub async fn stop_retrying_all(conn: &mut Conn, key: Key) -> Result<()> {
    conn.run("DELETE FROM hookrail.commands WHERE subscription = $1 AND kind = 'retry_all'", &[&key]).await
}

pub enum Answer {
    NotYet,
    Attempted(Recorded),
    /// Its subscription or its parked event is gone.
    Dropped,
}

pub async fn answer_to(conn: &mut Conn, sealer: Option<&Sealer>, key: Key, id: i64) -> Result<Answer> {
    let sql = "SELECT a.* FROM hookrail.commands c
               LEFT JOIN LATERAL (SELECT * FROM hookrail.attempts WHERE subscription = $1 AND write = c.write LIMIT 1) a ON true
               WHERE c.subscription = $1 AND c.id = $2";
    let read = |row: &Row| match row.get::<Option<i64>>("write")? {
        Some(_) => attempts::read(row, sealer).map(Answer::Attempted),
        None => Ok(Answer::NotYet),
    };
    Ok(conn.optional(sql, &[&key, &id], read).await?.unwrap_or(Answer::Dropped))
}
