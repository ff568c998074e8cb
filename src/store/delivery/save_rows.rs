//! The rows that a save writes, and their columns.
//!
//! To save one more column, add a `stored` line here. It compiles only with the name and the type that
//! [`crate::store::schema`] gives the column, and a test fails for a column of these tables that no save writes.

use super::attempts::seal_response;
use crate::model::attempt::{Attempt, Failure, Trigger};
use crate::model::names::{EventKey, Sequence};
use crate::model::progress::{LaggingLane, LaneId, Stuck, Window};
use crate::schedule::{InFlight, Save};
use crate::store::access::seal::Sealer;
use crate::store::db::row_set::{BoundRows, RowSet};
use crate::store::rows::{RetryColumns, pack_open};
use crate::store::schema::{attempts, lagging, progress};
use crate::store::types::{SubscriptionKey, signed};

/// A subscription's new progress.
#[derive(Clone, Copy)]
pub struct ProgressUpdate<'a> {
    pub key: SubscriptionKey,
    pub save: &'a Save,
}

impl<'a> ProgressUpdate<'a> {
    pub fn bind(rows: RowSet<'a, Self>) -> BoundRows<'a> {
        rows.input("subscription", |row| row.key)
            .input("epoch", |row| row.save.version.epoch)
            .input("revision", |row| row.save.version.revision)
            .input("writes", |row| row.save.version.writes)
            .input("new_writes", |row| row.save.writes())
            .input("new_successes", |row| row.attempts().last().map_or(0, |last| last.successes))
            .input("new_failures", |row| row.attempts().last().map_or(0, |last| last.failures))
            .stored(progress::cursor, |row| row.save.progress.cursor)
            .stored(progress::hold, |row| row.save.progress.suspension)
            .stored(progress::failures, |row| signed(row.save.progress.failures))
            .stored(progress::tries, |row| RetryColumns::of(row.save.retry_state).tries)
            .stored(progress::strikes, |row| RetryColumns::of(row.save.retry_state).strikes)
            .stored(progress::error_code, |row| row.failure().map(|failure| failure.code))
            .stored(progress::reason, |row| row.failure().map(Failure::reason))
            .stored(progress::failure_kind, |row| row.failure().map(Failure::stored_kind))
            .stored(progress::failing_since, |row| row.save.progress.failing_since)
            .stored(progress::unsuccessful_since, |row| row.save.progress.unsuccessful_since)
            .stored(progress::next_attempt_at, |row| row.save.progress.next_attempt_at)
            .stored(progress::last_success_at, |row| row.save.progress.last_success_at)
            .stored(progress::order_in_force, |row| row.save.position.order)
            .stored(progress::frontier, |row| row.window().map(|window| window.frontier))
            .stored(progress::open, |row| row.window().map(pack_open))
            .stored(progress::undone, |row| row.window().map_or(0, |window| window.undone))
            .bind()
    }

    fn failure(&self) -> Option<&'a Failure> {
        self.save.progress.failure.as_ref()
    }

    fn window(&self) -> Option<&'a Window> {
        self.save.position.window.as_ref()
    }

    pub fn attempts(self) -> impl Iterator<Item = NewAttempt<'a>> {
        let Self { key, save } = self;
        let mut successes = 0;
        let mut failures = 0;
        save.new_records().zip(save.version.writes + 1..).map(move |(record, write)| {
            if record.attempt.succeeded() {
                successes += 1;
            } else {
                failures += 1;
            }
            NewAttempt { key, save, write, successes, failures, attempt: &record.attempt, flight: &record.flight }
        })
    }

    pub fn lanes(self) -> impl Iterator<Item = LaneUpdate<'a>> {
        let Self { key, save } = self;
        let lagging = save.lagging.iter().map(move |lane| LaneUpdate { key, id: &lane.id, lane: Some(lane) });
        let caught_up = save.caught_up.iter().map(move |id| LaneUpdate { key, id, lane: None });
        lagging.chain(caught_up)
    }
}

pub struct NewAttempt<'a> {
    key: SubscriptionKey,
    save: &'a Save,
    write: i64,
    /// The running counts within this save, up to and including this attempt.
    successes: i64,
    failures: i64,
    attempt: &'a Attempt,
    flight: &'a InFlight,
}

impl<'a> NewAttempt<'a> {
    /// The columns that any attempt may have. Both statements write these.
    fn common_columns(rows: RowSet<'a, Self>, sealer: Option<&Sealer>) -> RowSet<'a, Self> {
        rows.stored(attempts::subscription, |row| row.key)
            .stored(attempts::write, |row| row.write)
            .stored(attempts::sequence, |row| row.attempt.sequence)
            .stored(attempts::last_sequence, |row| row.attempt.last_sequence)
            .stored(attempts::at, |row| row.attempt.at)
            .stored(attempts::duration_ms, |row| signed(row.attempt.duration.as_millis()))
            .stored(attempts::status, |row| row.attempt.outcome.status.map(i32::from))
            .stored(attempts::action, |row| &row.attempt.action)
            .stored(attempts::response, |row| seal_response(sealer?, row.key, row.attempt))
            .stored(attempts::format, |row| row.attempt.format)
            .stored(attempts::trigger, Self::trigger)
    }

    /// Adds the columns that are null in a plain success, and what the running totals are computed from.
    pub fn bind(rows: RowSet<'a, Self>, sealer: Option<&Sealer>) -> BoundRows<'a> {
        Self::common_columns(rows, sealer)
            .stored(attempts::error_code, |row| row.failure().map(|failure| failure.code))
            .stored(attempts::reason, |row| row.failure().map(Failure::reason))
            .stored(attempts::failure_kind, |row| row.failure().map(Failure::stored_kind))
            .input("sequences_literal", Self::sequences_literal)
            .input("new_successes", |row| row.successes)
            .input("new_failures", |row| row.failure().map(|_| row.failures))
            .bind()
    }

    /// For attempts that are each the whole of a save that [`Save::is_plain_success`].
    pub fn bind_plain_successes(rows: RowSet<'a, Self>, sealer: Option<&Sealer>) -> BoundRows<'a> {
        // Both counters only rise, so their sum is unchanged only if both are.
        Self::common_columns(rows, sealer)
            .input("epoch_plus_revision", |row| row.save.version.epoch + row.save.version.revision)
            .bind()
    }

    fn failure(&self) -> Option<&'a Failure> {
        self.attempt.outcome.failure.as_ref()
    }

    /// `Trigger::Live` is stored as null, which keeps ordinary attempts out of the index `attempts_unusual`.
    fn trigger(&self) -> Option<Trigger> {
        self.attempt.trigger.filter(|trigger| *trigger != Trigger::Live)
    }

    /// Formats a batch's sequences as an array literal, since an array of arrays cannot be unnested row by row.
    fn sequences_literal(&self) -> Option<String> {
        if !self.flight.has_gaps() {
            return None;
        }
        let sequences = Vec::from_iter(self.flight.sequences.iter().map(Sequence::to_string));
        Some(format!("{{{}}}", sequences.join(",")))
    }
}

pub struct LaneUpdate<'a> {
    key: SubscriptionKey,
    id: &'a LaneId,
    /// `None` if the lane has caught up, so that its row is deleted.
    lane: Option<&'a LaggingLane>,
}

impl<'a> LaneUpdate<'a> {
    pub fn bind(rows: RowSet<'a, Self>) -> BoundRows<'a> {
        rows.input("subscription", |row| row.key)
            .input("key", |row| row.id.key.as_ref().map_or("", EventKey::as_str))
            .input("event", |row| row.id.event.unwrap_or(Sequence::ZERO))
            .input("cursor", |row| row.lane.map(|lane| lane.cursor))
            .stored(lagging::tries, |row| signed(row.stuck().map_or(0, |stuck| stuck.tries.failed)))
            .stored(lagging::strikes, |row| signed(row.stuck().map_or(0, |stuck| stuck.tries.toward_limit)))
            .stored(lagging::error_code, |row| row.stuck().map(|stuck| stuck.failure.code))
            .stored(lagging::reason, |row| row.stuck().map(|stuck| stuck.failure.reason()))
            .stored(lagging::failure_kind, |row| row.stuck().map(|stuck| stuck.failure.stored_kind()))
            .stored(lagging::failing_since, |row| row.stuck().map(|stuck| stuck.since))
            .stored(lagging::next_attempt_at, |row| row.stuck()?.next_attempt_at)
            .bind()
    }

    fn stuck(&self) -> Option<&'a Stuck> {
        self.lane?.stuck.as_ref()
    }
}
