//! The history of attempts. They are written with their cursors, by `progress::save`.

use std::collections::HashMap;
use std::time::Duration;

use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Bool};

use super::conn::Conn;
use super::error::Result;
use super::rows::failure;
use super::schema::attempts;
use super::seal::Sealer;
use super::statement::sql_file;
use super::types::{SubscriptionKey, signed, unsigned};
use crate::model::attempt::{Attempt, ErrorCode, Outcome};
use crate::model::names::{Action, Sequence};
use crate::model::time::Timestamp;

pub struct Recorded {
    /// Rises within its subscription.
    pub id: i64,
    pub attempt: Attempt,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = attempts)]
struct AttemptRow {
    subscription: SubscriptionKey,
    write: i64,
    sequence: Sequence,
    last_sequence: Option<Sequence>,
    at: Timestamp,
    duration_ms: i32,
    status: Option<i32>,
    action: Action,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    response: Option<Vec<u8>>,
}

impl AttemptRow {
    /// Without a key, the response body is left out.
    fn open(self, sealer: Option<&Sealer>) -> Recorded {
        let Self { subscription, sequence, last_sequence, at, action, .. } = self;
        let opened = |(sealer, sealed): (&Sealer, Vec<u8>)| sealer.open(&place(subscription), &sealed).ok();
        let outcome = Outcome {
            status: self.status.and_then(|status| status.try_into().ok()),
            failure: failure(self.error_code, self.reason),
            response: sealer.zip(self.response).and_then(opened).unwrap_or_default().into(),
            retry_after: None,
        };
        let duration = Duration::from_millis(unsigned(self.duration_ms).into());
        Recorded { id: self.write, attempt: Attempt { sequence, last_sequence, action, at, duration, outcome } }
    }
}

fn place(key: SubscriptionKey) -> String {
    format!("answer to subscription {}", key.0)
}

pub(super) fn seal_response(sealer: &Sealer, key: SubscriptionKey, attempt: &Attempt) -> Option<Vec<u8>> {
    let response = &attempt.outcome.response;
    (!response.is_empty()).then(|| sealer.seal(&place(key), response))
}

pub(super) async fn find(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    key: SubscriptionKey,
    id: i64,
) -> Result<Option<Recorded>> {
    let found = conn.optional(attempts::table.find((key, id)).select(AttemptRow::as_select())).await?;
    Ok(found.map(|row: AttemptRow| row.open(sealer)))
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub succeeded: Option<bool>,
    pub before: Option<i64>,
    pub limit: usize,
}

/// Newest first.
pub async fn list(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    key: SubscriptionKey,
    which: Selection,
) -> Result<Vec<Recorded>> {
    let mut query = attempts::table
        .filter(attempts::subscription.eq(key).and(attempts::write.lt(which.before.unwrap_or(i64::MAX))))
        .order(attempts::write.desc())
        .limit(signed(which.limit).into())
        .select(AttemptRow::as_select())
        .into_boxed();
    if let Some(succeeded) = which.succeeded {
        query = query.filter(attempts::error_code.is_null().eq(succeeded));
    }
    Ok(conn.all(query).await?.into_iter().map(|row: AttemptRow| row.open(sealer)).collect())
}

/// Whether each of the last `count` attempts of these subscriptions succeeded, oldest first.
pub async fn recent_outcomes(
    conn: &mut Conn,
    keys: &[SubscriptionKey],
    count: usize,
) -> Result<HashMap<SubscriptionKey, Vec<bool>>> {
    #[derive(QueryableByName)]
    struct Outcomes {
        #[diesel(sql_type = BigInt)]
        key: SubscriptionKey,
        #[diesel(sql_type = Array<Bool>)]
        outcomes: Vec<bool>,
    }
    let rows: Vec<Outcomes> = conn.all(sql_file!("attempts_recent_outcomes", keys, signed(count))).await?;
    Ok(rows.into_iter().map(|row| (row.key, row.outcomes.into_iter().rev().collect())).collect())
}
