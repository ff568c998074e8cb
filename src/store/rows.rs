//! Row types that several queries share, and the encoding of `progress.open`.

use diesel::prelude::*;

use super::error::{Result, StoreError};
use super::schema::{events, progress};
use super::types::{SubscriptionKey, signed, unsigned};
use crate::model::attempt::{ErrorCode, Failure};
use crate::model::event::{Content, Data, Event};
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::order::Order;
use crate::model::packed_sequences;
use crate::model::progress::{BreakerState, Progress, RetryState, Suspension, Tries, Window};
use crate::model::time::Timestamp;

#[derive(QueryableByName)]
#[diesel(table_name = progress)]
pub struct KeyRow {
    pub subscription: SubscriptionKey,
}

#[derive(QueryableByName)]
#[diesel(table_name = events)]
pub struct RepositoryRow {
    pub repository: Repository,
}

#[derive(QueryableByName)]
#[diesel(table_name = events)]
pub struct SequenceRow {
    pub sequence: Sequence,
}

#[derive(Queryable, QueryableByName, Selectable)]
#[diesel(table_name = events)]
pub struct EventRow {
    sequence: Sequence,
    stamped_at: Timestamp,
    action: Action,
    artifact_id: Option<String>,
    detail: Option<String>,
    project: Option<String>,
    key: Option<EventKey>,
    data: Option<String>,
    erased: bool,
}

impl From<EventRow> for Event {
    fn from(row: EventRow) -> Self {
        let EventRow { sequence, stamped_at, action, artifact_id, detail, project, key, data, erased } = row;
        let content = Content { action, artifact_id, detail, project, key, data: data.map(Data::stored) };
        Self { sequence, timestamp: stamped_at, content: content.into(), is_erased: erased }
    }
}

#[derive(Queryable, QueryableByName, Selectable)]
#[diesel(table_name = progress)]
pub struct ProgressRow {
    cursor: Sequence,
    #[diesel(column_name = hold)]
    suspension: Option<Suspension>,
    failures: i32,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    failure_kind: Option<String>,
    failing_since: Option<Timestamp>,
    unsuccessful_since: Option<Timestamp>,
    next_attempt_at: Option<Timestamp>,
    last_success_at: Option<Timestamp>,
}

impl From<ProgressRow> for Progress {
    fn from(row: ProgressRow) -> Self {
        Self {
            cursor: row.cursor,
            suspension: row.suspension,
            failures: unsigned(row.failures),
            failure: failure(row.error_code, row.reason, row.failure_kind.as_deref()),
            failing_since: row.failing_since,
            unsuccessful_since: row.unsuccessful_since,
            next_attempt_at: row.next_attempt_at,
            last_success_at: row.last_success_at,
        }
    }
}

/// A [`RetryState`] as it is stored. The order in force says which kind it is.
#[derive(QueryableByName)]
#[diesel(table_name = progress)]
pub struct RetryColumns {
    pub tries: i32,
    pub strikes: i32,
}

impl RetryColumns {
    pub fn of(state: RetryState) -> Self {
        match state {
            RetryState::Lane(tries) => Self { tries: signed(tries.failed), strikes: signed(tries.toward_limit) },
            RetryState::Breaker(state) => Self { tries: signed(state.pauses), strikes: signed(state.failed_lanes) },
        }
    }

    pub fn read(self, order_in_force: Order) -> RetryState {
        let tries = unsigned(self.tries);
        let strikes = unsigned(self.strikes);
        match order_in_force {
            Order::Feed => RetryState::Lane(Tries { failed: tries, toward_limit: strikes }),
            Order::Key | Order::None => RetryState::Breaker(BreakerState { pauses: tries, failed_lanes: strikes }),
        }
    }
}

pub fn failure(code: Option<ErrorCode>, reason: Option<String>, kind: Option<&str>) -> Option<Failure> {
    Some(Failure::from_stored(code?, reason?, kind))
}

/// The open sequences are saved with every outcome, so they are packed.
pub fn pack_open(Window { frontier, open, .. }: &Window) -> Vec<u8> {
    packed_sequences::pack(*frontier, open)
}

pub fn unpack_open(frontier: Sequence, bytes: &[u8]) -> Result<Vec<Sequence>> {
    packed_sequences::unpack(frontier, bytes).map_err(StoreError::unreadable)
}
