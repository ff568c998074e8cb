//! The history of attempts. They are written with their cursors, by `progress::save`.

use std::collections::HashMap;
use std::time::Duration;

use super::seal::Sealer;
use super::statement::{Row, signed};
use super::{Conn, Key, Result, progress};
use crate::model::attempt::{Attempt, Outcome};

pub struct Recorded {
    /// Rises within its subscription.
    pub id: i64,
    pub attempt: Attempt,
}

fn place(key: Key) -> String {
    format!("answer to subscription {}", key.0)
}

pub(super) fn seal_response(sealer: &Sealer, key: Key, attempt: &Attempt) -> Option<Vec<u8>> {
    let response = &attempt.outcome.response;
    (!response.is_empty()).then(|| sealer.seal(&place(key), response))
}

/// Without a key, the answer's body is left out.
pub(super) fn read(row: &Row, sealer: Option<&Sealer>) -> Result<Recorded> {
    let (key, sealed) = (row.get("subscription")?, row.get::<Option<Vec<u8>>>("response")?);
    let response = sealer.zip(sealed).and_then(|(sealer, sealed)| sealer.open(&place(key), &sealed).ok());
    let outcome = Outcome {
        status: row.get::<Option<i32>>("status")?.and_then(|status| status.try_into().ok()),
        failure: progress::failure(row)?,
        response: response.unwrap_or_default().into(),
        retry_after: None,
    };
    let attempt = Attempt {
        sequence: row.get("sequence")?,
        last_sequence: row.get("last_sequence")?,
        action: row.get("action")?,
        at: row.get("at")?,
        duration: Duration::from_millis(row.count("duration_ms")?.into()),
        outcome,
    };
    Ok(Recorded { id: row.get("write")?, attempt })
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub succeeded: Option<bool>,
    pub before: Option<i64>,
    pub limit: usize,
}

/// Newest first.
pub async fn list(conn: &mut Conn, sealer: Option<&Sealer>, key: Key, which: Selection) -> Result<Vec<Recorded>> {
    let sql = "SELECT * FROM hookrail.attempts
               WHERE subscription = $1 AND write < $2 AND ($3 IS NULL OR $3 = (error_code IS NULL))
               ORDER BY write DESC LIMIT $4";
    let before = which.before.unwrap_or(i64::MAX);
    conn.all(sql, &[&key, &before, &which.succeeded, &signed(which.limit)], |row| read(row, sealer)).await
}

/// Whether each of the last `count` attempts of these subscriptions succeeded, oldest first.
pub async fn recent_outcomes(conn: &mut Conn, keys: &[Key], count: usize) -> Result<HashMap<Key, Vec<bool>>> {
    let sql = "SELECT key, ARRAY(SELECT error_code IS NULL FROM hookrail.attempts
                                 WHERE subscription = key ORDER BY write DESC LIMIT $2) AS outcomes
               FROM unnest($1) key";
    let read = |row: &Row| Ok((row.get("key")?, row.get::<Vec<bool>>("outcomes")?.into_iter().rev().collect()));
    Ok(conn.all(sql, &[&keys, &signed(count)], read).await?.into_iter().collect())
}
