//! Reads the history of delivery attempts. [`super::saves`] writes them, in the same statement as the cursor.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Bool, Integer, Nullable};

use crate::model::attempt::{Attempt, ErrorCode, Failure, Outcome, Trigger};
use crate::model::failure::NO_TOKEN;
use crate::model::names::{Action, Sequence};
use crate::model::subscription::Format;
use crate::model::time::Timestamp;
use crate::store::access::seal::Sealer;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Param, Statement, column, sql_file};
use crate::store::error::Result;
use crate::store::schema::attempts;
use crate::store::types::{SubscriptionKey, signed, unsigned};

pub struct RecordedAttempt {
    /// Increases with each attempt of the subscription.
    pub id: i64,
    pub attempt: Attempt,
    /// The sequences in a batch. `None` if the batch holds every sequence in its range.
    pub sequences: Option<Vec<Sequence>>,
}

#[derive(QueryableByName)]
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
    failure_kind: Option<String>,
    response: Option<Vec<u8>>,
    format: Option<Format>,
    trigger: Option<Trigger>,
    sequences: Option<Vec<Sequence>>,
}

impl AttemptRow {
    /// Decrypts the response body. The body is left out if no key decrypts it.
    fn open(self, sealer: Option<&Sealer>) -> RecordedAttempt {
        let Self { subscription, sequence, last_sequence, at, action, format, .. } = self;
        let opened = |(sealer, sealed): (&Sealer, Vec<u8>)| sealer.open(&context(subscription), &sealed).ok();
        let kind = self.failure_kind.as_deref();
        let outcome = Outcome {
            status: self.status.and_then(|status| status.try_into().ok()),
            failure: self.error_code.zip(self.reason).map(|(code, reason)| Failure::from_stored(code, reason, kind)),
            response: sealer.zip(self.response).and_then(opened).unwrap_or_default().into(),
            retry_after: None,
        };
        let duration = Duration::from_millis(unsigned(self.duration_ms).into());
        let trigger = match (self.trigger, format) {
            (Some(trigger), _) => Some(trigger),
            _ if sequence == Sequence::ZERO => Some(Trigger::Test),
            (None, Some(_)) => Some(Trigger::Live),
            // Schema version 1 recorded neither.
            (None, None) => None,
        };
        let attempt = Attempt { sequence, last_sequence, action, at, duration, outcome, trigger, format };
        RecordedAttempt { id: self.write, attempt, sequences: self.sequences }
    }
}

/// Returns the encryption context of a response body. Changing it would make the stored bodies unreadable.
pub(in crate::store) fn context(key: SubscriptionKey) -> String {
    format!("answer to subscription {}", key.0)
}

pub(in crate::store) fn seal_response(sealer: &Sealer, key: SubscriptionKey, attempt: &Attempt) -> Option<Vec<u8>> {
    let response = &attempt.outcome.response;
    (!response.is_empty()).then(|| sealer.in_use().seal(&context(key), response))
}

/// Deletes the stored response bodies of a subscription, and its token server's error texts, in batches.
pub async fn drop_response_bodies(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    #[derive(QueryableByName)]
    #[diesel(table_name = attempts)]
    struct LastRow {
        at: Timestamp,
        write: i64,
    }
    let mut done = Some(LastRow { at: Timestamp::FAR_PAST, write: i64::MIN });
    while let Some(LastRow { at, write }) = done {
        done = conn.optional(sql_file!("attempts/drop_responses.sql", key, at, write, NO_TOKEN)).await?;
    }
    Ok(())
}

/// Returns the attempt with this id, if it carried the event `sequence`.
pub async fn find(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    key: SubscriptionKey,
    sequence: Sequence,
    id: i64,
) -> Result<Option<RecordedAttempt>> {
    let sql = "SELECT * FROM hookrail.attempts_with($1, $2, true) WHERE write = $3";
    Ok(conn.optional(Statement(sql, &[&key, &sequence, &id])).await?.map(|row: AttemptRow| row.open(sealer)))
}

#[derive(Clone, Copy)]
pub struct AttemptCriteria {
    pub succeeded: Option<bool>,
    /// Selects only the attempts that carried this event. The flag says whether the subscription's filter matches the
    /// event: schema version 1 did not record which events a batch left out, so the flag decides for those batches.
    pub event: Option<(Sequence, bool)>,
    pub since: Timestamp,
    /// Selects the attempts before this time and attempt id, for paging.
    pub before: (Timestamp, i64),
    pub limit: usize,
}

/// Returns the selected attempts of a subscription, newest first.
pub async fn list(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    key: SubscriptionKey,
    AttemptCriteria { succeeded, event, since, before, limit }: AttemptCriteria,
) -> Result<Vec<RecordedAttempt>> {
    fn statement(source: &str) -> String {
        include_str!("attempts/list.sql").replace("{source}", source)
    }
    static ANY: LazyLock<String> = LazyLock::new(|| {
        statement("hookrail.attempts WHERE subscription = $1 AND ($6 IS NULL OR $6 = (error_code IS NULL))")
    });
    static FAILED: LazyLock<String> = LazyLock::new(|| {
        statement("hookrail.attempts WHERE subscription = $1 AND num_nulls(error_code) = 0 AND error_code IS NOT NULL")
    });
    static OF_EVENT: LazyLock<String> = LazyLock::new(|| {
        statement("hookrail.attempts_with($1, $7, $8) WHERE ($6 IS NULL OR $6 = (error_code IS NULL))")
    });
    let (sql, more): (&str, &[&dyn Param]) = match (&event, succeeded) {
        (Some((sequence, is_wanted)), _) => (&OF_EVENT, &[&succeeded, sequence, is_wanted]),
        (None, Some(false)) => (&FAILED, &[]),
        (None, _) => (&ANY, &[&succeeded]),
    };
    let limit = signed(limit);
    let params = [&[&key as &dyn Param, &since, &before.0, &before.1, &limit], more].concat();
    Ok(conn.all(Statement(sql, &params)).await?.into_iter().map(|row: AttemptRow| row.open(sealer)).collect())
}

#[derive(Default)]
pub struct EventHistory {
    /// Newest first. The first success is among them, if there was one.
    pub attempts: Vec<RecordedAttempt>,
    /// The number of all attempts, including those that are not in `attempts`.
    pub count: i64,
}

/// Returns the newest `most` attempts of one event, for each subscription that made any. The flag beside each key says
/// whether that subscription's filter matches the event (see [`AttemptCriteria::event`]).
pub async fn of_event(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    subscriptions: &[(SubscriptionKey, bool)],
    sequence: Sequence,
    most: usize,
) -> Result<HashMap<SubscriptionKey, EventHistory>> {
    #[derive(QueryableByName)]
    struct Row {
        #[diesel(embed)]
        attempt: AttemptRow,
        #[diesel(sql_type = BigInt)]
        attempts: i64,
    }
    let keys = column(subscriptions, |it| it.0);
    let wanted = column(subscriptions, |it| it.1);
    let mut histories = HashMap::<_, EventHistory>::new();
    for Row { attempt, attempts } in
        conn.all(sql_file!("attempts/of_event.sql", keys, sequence, signed(most), wanted)).await?
    {
        let history = histories.entry(attempt.subscription).or_default();
        history.attempts.push(attempt.open(sealer));
        history.count = attempts;
    }
    Ok(histories)
}

/// A subscription's attempt counts before a point in time, and the median duration of the first attempts after it.
#[derive(QueryableByName)]
pub struct Totals {
    #[diesel(sql_type = BigInt)]
    pub successes: i64,
    #[diesel(sql_type = BigInt)]
    pub failures: i64,
    #[diesel(sql_type = Nullable<Integer>)]
    pub median_ms: Option<i32>,
}

/// Returns the totals at each of `times`, which are `width` apart. `sample` is the number of attempts read after each
/// time, and must be at least the subscription's concurrency.
pub async fn totals(
    conn: &mut Conn,
    key: SubscriptionKey,
    times: &[Timestamp],
    width: Duration,
    sample: u32,
) -> Result<Vec<Totals>> {
    conn.all(sql_file!("attempts/plot.sql", key, times, signed(width.as_secs()), signed(sample))).await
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
    let rows: Vec<Outcomes> = conn.all(sql_file!("attempts/recent_outcomes.sql", keys, signed(count))).await?;
    Ok(rows.into_iter().map(|row| (row.key, row.outcomes.into_iter().rev().collect())).collect())
}
