//! The stored state of the lanes that are stuck or far behind. The subscription's owner writes it with its progress.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};
use serde::Deserialize;

use crate::model::attempt::{ErrorCode, Failure};
use crate::model::names::{EventKey, Sequence};
use crate::model::order::Order;
use crate::model::progress::{LaggingLane, LaneId, Stuck, Tries};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::{Result, StoreError};
use crate::store::rows::failure;
use crate::store::schema::lagging;
use crate::store::types::{SubscriptionKey, signed};

/// Parses one subscription's lanes from the JSON array that `progress/load.sql` builds.
pub(super) fn from_json(json: &str) -> Result<Vec<LaggingLane>> {
    #[derive(Deserialize)]
    struct Row {
        key: String,
        event: i64,
        cursor: i64,
        tries: u32,
        strikes: u32,
        error_code: Option<ErrorCode>,
        reason: Option<String>,
        failure_kind: Option<String>,
        failing_since: Option<Timestamp>,
        next_attempt_at: Option<Timestamp>,
    }
    let read = |row: Row| {
        let id = LaneId { key: row.key.parse().ok(), event: (row.event > 0).then_some(Sequence(row.event)) };
        let tries = Tries { failed: row.tries, toward_limit: row.strikes };
        let stuck = failure(row.error_code, row.reason, row.failure_kind.as_deref()).zip(row.failing_since);
        let stuck = stuck.map(|(failure, since)| Stuck { tries, failure, since, next_attempt_at: row.next_attempt_at });
        LaggingLane { id, cursor: Sequence(row.cursor), stuck }
    };
    let rows: Vec<Row> = serde_json::from_str(json).map_err(StoreError::unreadable)?;
    let mut lanes = Vec::from_iter(rows.into_iter().map(read));
    lanes.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    Ok(lanes)
}

#[derive(QueryableByName)]
#[diesel(table_name = lagging)]
pub struct StuckEvent {
    #[diesel(sql_type = Nullable<Text>)]
    pub key: Option<EventKey>,
    #[diesel(sql_type = BigInt)]
    pub sequence: Sequence,
    pub tries: i32,
    #[diesel(sql_type = Text)]
    pub error_code: ErrorCode,
    #[diesel(sql_type = Text)]
    reason: String,
    failure_kind: Option<String>,
    pub failing_since: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    #[diesel(sql_type = Text)]
    pub order_in_force: Order,
}

impl StuckEvent {
    pub fn failure(&self) -> Failure {
        Failure::from_stored(self.error_code, self.reason.clone(), self.failure_kind.as_deref())
    }
}

/// Returns a subscription's stuck events, oldest first. In the `feed` order there is at most one.
pub async fn stuck(conn: &mut Conn, key: SubscriptionKey, after: Sequence, limit: usize) -> Result<Vec<StuckEvent>> {
    conn.all(sql_file!("lagging/stuck.sql", key, after, signed(limit))).await
}

#[derive(AsChangeset, Default)]
#[diesel(table_name = lagging, treat_none_as_null = true)]
struct NotStuck {
    tries: i32,
    strikes: i32,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    failure_kind: Option<String>,
    failing_since: Option<Timestamp>,
    next_attempt_at: Option<Timestamp>,
}

// The functions below are the lanes' part of the actions in `control`.

/// Moves the lane that is stuck on `sequence` past it. Returns whether any lane was stuck on it.
pub(super) async fn skip(conn: &mut Conn, key: SubscriptionKey, sequence: Sequence) -> Result<bool> {
    let lane = lagging::subscription.eq(key).and(lagging::cursor.eq(sequence.previous())).and(lagging::tries.gt(0));
    let change = (lagging::cursor.eq(sequence), NotStuck::default());
    Ok(conn.execute(diesel::update(lagging::table.filter(lane)).set(change)).await? > 0)
}

pub(super) async fn forget_failures(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    let lanes = lagging::table.filter(lagging::subscription.eq(key));
    conn.execute(diesel::update(lanes).set(NotStuck::default())).await.map(drop)
}

pub(super) async fn end_waits(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    let waiting = lagging::table.filter(lagging::subscription.eq_any(keys).and(lagging::next_attempt_at.is_not_null()));
    conn.execute(diesel::update(waiting).set(lagging::next_attempt_at.eq(None::<Timestamp>))).await.map(drop)
}

pub(super) async fn clear(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    conn.execute(diesel::delete(lagging::table.filter(lagging::subscription.eq(key)))).await.map(drop)
}
