//! Builds a schedule from the stored state, and brings it up to date when that state has another version.
//!
//! An owner knows better than the database what is done. So it keeps its own state, applies what operators have
//! announced, and saves again. That also repairs saves that the database lost in a crash.

use std::sync::Arc;

use super::Schedule;
use super::batching::Batching;
use super::breaker::{CircuitBreaker, FailureRun};
use super::failure_state::FailureState;
use super::lane::{Lag, Retrying};
use super::lanes::{LaneLimits, Lanes};
use super::operator_change::OperatorChange;
use super::step::{Permit, Step};
use super::storage::{PendingIo, Storage};
use super::stored_state::{Loaded, StoredState};
use super::tenant_limits::TenantLimits;
use crate::model::attempt::ErrorCode;
use crate::model::progress::{LaneId, Progress, RetryState, Stuck, Tries};
use crate::model::time::{Moment, Timestamp};

impl Schedule {
    pub fn new(loaded: Loaded, now: Moment) -> Self {
        Self::with_limits(loaded, LaneLimits::default(), now)
    }

    pub(super) fn with_limits(Loaded { stored, subscription }: Loaded, limits: LaneLimits, now: Moment) -> Self {
        // The previous owner may have just sent a request, which counts toward `rateLimit`.
        let since_success = stored.progress.last_success_at.map(|at| now.wall.since(at));
        let mut schedule = Self {
            subscription,
            suspension: None,
            scan: Default::default(),
            lanes: Lanes::restore(Default::default(), limits),
            queues: Default::default(),
            turn: Default::default(),
            commands: Default::default(),
            slots: Default::default(),
            reads: Default::default(),
            breaker: Default::default(),
            batching: Default::default(),
            failure_state: Default::default(),
            storage: Storage::new(&stored, now),
            replay: stored.replay,
            tenant_limits: TenantLimits::of(stored.parked_of_tenant),
            permit: Permit::Send,
            last_sent_at: since_success.and_then(|time| now.steady.checked_sub(time)),
            wake_at: None,
        };
        if stored.last_erasure > 0 {
            // An erasing call may be waiting for a save that shows that the owner has seen the erasure.
            schedule.storage.save_soon();
        }
        schedule.restore(&stored, now);
        // A restart with new settings often fixes these failures, so retry at once. An early try must not use up a
        // retry, and TLS failures count toward `retry.limit`.
        schedule.retry_now_after(&[ErrorCode::Blocked, ErrorCode::Secret], now);
        if schedule.subscription.rules.policy.retry.limit.is_none() {
            schedule.retry_now_after(&[ErrorCode::Tls], now);
        }
        schedule
    }

    /// Makes the schedule load the stored state again before it sends anything more.
    pub fn reload(&mut self) {
        self.storage.must_load = true;
    }

    pub(super) fn load(&mut self) -> Option<Step> {
        if !self.storage.must_load || self.storage.pending.is_some() {
            return None;
        }
        self.storage.must_load = false;
        self.storage.pending = Some(PendingIo::Load);
        Some(Step::Load(self.storage.version))
    }

    /// Handles the result of a [`Step::Load`].
    pub fn loaded(&mut self, loaded: Loaded, now: Moment) {
        let changes = self.changes_in(&loaded);
        let is_known_version = loaded.stored.version == self.storage.version;
        if loaded.stored.version.writes < self.storage.version.writes {
            // The database has crashed, and may also have lost the deletion of a finished command.
            self.commands.changed(loaded.stored.has_commands);
        }
        self.storage.end_load(&loaded.stored, now);
        self.replay = loaded.stored.replay;
        let unsaved_parks = self.storage.unsaved.iter().filter(|record| record.parks).count() as u32;
        self.tenant_limits.parked = loaded.stored.parked_of_tenant.map(|parked| parked + unsaved_parks);

        for change in changes {
            self.apply(change, &loaded, now);
        }
        if !is_known_version {
            self.lanes.compare_with(loaded.stored.lagging);
            self.enqueue_all();
            self.storage.save_soon();
        }
    }

    /// Returns the changes that the schedule must apply to catch up with `loaded`.
    fn changes_in(&self, Loaded { stored, subscription }: &Loaded) -> Vec<OperatorChange> {
        let mut changes = if stored.version.continues(self.storage.version) {
            stored.operator_changes.clone()
        } else {
            vec![OperatorChange::Unknown]
        };
        // A worker reads its subscription file itself, so no transaction announces an edit of that.
        if !Arc::ptr_eq(subscription, &self.subscription) {
            changes.push(OperatorChange::Edited);
        }
        changes
    }

    /// Replaces the schedule's state by the stored one. The outcomes of requests in flight are then only added to the
    /// history.
    pub(super) fn restore(&mut self, stored: &StoredState, now: Moment) {
        let progress = &stored.progress;
        let longest_pause = self.subscription.rules.policy.retry.max;
        let pause_began_by = progress.next_attempt_at.map(|at| at - longest_pause);
        if pause_began_by.max(progress.failing_since).is_some_and(|at| at > now.wall) {
            // These times were stored under a wrong clock, and are corrected below.
            self.storage.save_soon();
        }

        self.suspension = progress.suspension;
        self.scan.restart_at(stored.frontier());
        self.batching = Batching::default();
        self.commands.changed(stored.has_commands);
        let is_any_stuck = stored.lagging.iter().any(|lane| lane.stuck.is_some());
        self.failure_state = FailureState::restore(progress, is_any_stuck, now.wall);
        self.restore_lanes(stored, now);
        match stored.retry_state {
            RetryState::Lane(tries) => {
                self.breaker = CircuitBreaker::default();
                if let Some(stuck) = stuck_at_cursor(progress, tries) {
                    self.lanes.mark_stuck(&LaneId::default(), self.restored_retry(stuck, now));
                }
            }
            RetryState::Breaker(state) => {
                self.breaker = CircuitBreaker::restore(state, self.restored_wait(progress.next_attempt_at, now));
            }
        }
        self.enqueue_all();
        if self.storage.last_erasure > 0 && !self.lanes.is_empty() {
            self.storage.must_check_erasure = true;
        }

        self.slots.mark_outdated();
        for record in &mut self.storage.unsaved {
            record.parks = false;
            record.disables = false;
        }
        if let Some(attempt) = self.storage.unsaved.last().map(|record| record.attempt.clone()) {
            self.finish_rest_of_batch(&attempt);
        }
    }

    fn restore_lanes(&mut self, stored: &StoredState, now: Moment) {
        self.lanes = Lanes::restore(stored.position.clone(), self.lanes.limits);
        for row in &stored.lagging {
            let lag = Lag {
                read_through: row.cursor.max(stored.progress.cursor),
                last_passed: row.id.event.unwrap_or(stored.frontier()),
            };
            let retrying = row.stuck.clone().map(|stuck| self.restored_retry(stuck, now));
            self.lanes.restore_lagging(row.id.clone(), lag, retrying);
            self.storage.save_when_idle();
        }
    }

    fn restored_retry(&self, stuck: Stuck, now: Moment) -> Retrying {
        let due = self.restored_wait(stuck.next_attempt_at, now);
        let stuck = Stuck { since: stuck.since.min(now.wall), next_attempt_at: due.map(|due| due.wall), ..stuck };
        Retrying { stuck, due: due.unwrap_or(now).steady, failure_run: Some(FailureRun::default()) }
    }

    /// A time that was stored under a wrong clock must not make a wait longer than the policy allows.
    fn restored_wait(&self, until: Option<Timestamp>, now: Moment) -> Option<Moment> {
        Some(now + until?.since(now.wall).min(self.subscription.rules.policy.retry.max.0))
    }
}

/// The one lane of the `feed` order has no row of its own. Its failure is the subscription's.
fn stuck_at_cursor(progress: &Progress, tries: Tries) -> Option<Stuck> {
    if tries.failed == 0 {
        return None;
    }
    Some(Stuck {
        tries,
        failure: progress.failure.clone()?,
        since: progress.failing_since?,
        next_attempt_at: progress.next_attempt_at,
    })
}
