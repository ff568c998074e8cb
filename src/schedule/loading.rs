//! Builds a schedule from the stored state, and merges later changes to that state.
//!
//! Within one epoch, the schedule knows better than the database what is done. So when a save finds that the stored
//! version has changed, the schedule merges what the operator did and saves again. That also repairs saves that the
//! database lost in a crash. A new epoch means that an operator has moved the cursor, and then the stored state
//! replaces the schedule's.

use super::Schedule;
use super::batching::Batching;
use super::breaker::CircuitBreaker;
use super::failure_state::FailureState;
use super::lane::{Lag, Lane, Retrying};
use super::lanes::{LaneLimits, Lanes};
use super::step::{Loaded, Permit, Step, StoredState};
use super::storage::{PendingIo, Storage};
use super::tenant_limits::TenantLimits;
use crate::model::attempt::ErrorCode;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{LaggingLane, LaneId, Progress, Stuck, Suspension};
use crate::model::time::{Moment, Period, Timestamp};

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
            breaker: Default::default(),
            batching: Default::default(),
            failure_state: Default::default(),
            storage: Storage::new(&stored, now),
            erasures: Default::default(),
            replay: stored.replay,
            tenant_limits: TenantLimits::of(stored.parked_of_tenant),
            permit: Permit::Send,
            last_sent_at: since_success.and_then(|time| now.steady.checked_sub(time)),
            response_generation: 0,
            wake_generation: 0,
            wake_at: None,
        };
        schedule.commands.changed(stored.has_commands);
        if stored.last_erasure > 0 {
            // An erasing call may be waiting for a save that shows that the owner has seen the erasure.
            schedule.erasures.last = stored.last_erasure;
            schedule.storage.save_soon();
        }
        schedule.restore(stored, now);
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
        let storage = &mut self.storage;
        (storage.must_load && storage.pending.is_none()).then(|| {
            (storage.must_load, storage.pending) = (false, Some(PendingIo::Load));
            Step::Load(storage.version)
        })
    }

    /// Handles the result of a [`Step::Load`].
    pub fn loaded(&mut self, Loaded { stored, subscription }: Loaded, now: Moment) {
        self.storage.apply_load(&stored, now);
        self.note_erasure(stored.last_erasure);
        self.replay = stored.replay;
        let unsaved_parks = self.storage.unsaved.iter().filter(|record| record.parks).map(|_| 1).sum::<u32>();
        self.tenant_limits.parked = stored.parked_of_tenant.map(|parked| parked + unsaved_parks);
        let earlier = std::mem::replace(&mut self.subscription, subscription);
        if self.subscription.must_discard_responses_of(&earlier) {
            self.response_generation += 1;
            self.storage.unsaved.iter_mut().for_each(|record| record.attempt.outcome.response.clear());
        }
        if self.subscription.rules.filter != earlier.rules.filter {
            self.commands.forget_following();
        }
        let mut must_wake = earlier.retry_conditions() != self.subscription.retry_conditions();
        if stored.version != self.storage.version {
            let (progress, version, order) = (stored.progress.clone(), stored.version, stored.position.order);
            must_wake |= std::mem::replace(&mut self.storage.wakes, stored.wakes) != stored.wakes;
            self.commands.changed(stored.has_commands);
            match version.epoch == self.storage.version.epoch {
                true => self.merge(stored),
                false => self.restore(stored, now),
            }
            (self.storage.progress, self.storage.version, self.storage.order) = (progress, version, order);
        }
        if must_wake {
            self.end_all_waits(now);
        }
    }

    /// Applies what an operator did within the epoch: a pause, a resume, or the skip of a stuck event.
    fn merge(&mut self, StoredState { progress, lagging, .. }: StoredState) {
        let known = &self.storage.progress;
        let was_resumed = (known.failing_since.is_some() && progress.failing_since.is_none())
            || (known.unsuccessful_since.is_some() && progress.unsuccessful_since.is_none());
        if was_resumed {
            self.failure_state.resume();
            self.lanes.forget_failures();
            self.breaker = CircuitBreaker::default();
        }
        let is_disabling = self.storage.unsaved.iter().any(|record| record.disables && !record.is_recorded);
        self.suspension = if is_disabling { Some(Suspension::Disabled) } else { progress.suspension };
        for LaggingLane { id, cursor, .. } in &lagging {
            if self.lanes.get(id).filter(|lane| lane.lag.is_some()).and_then(Lane::cursor) == Some(cursor.previous()) {
                self.give_up_stuck(id, *cursor);
            }
        }
        self.lanes.compare_with(lagging);
        self.enqueue_all();
        self.storage.save_soon();
    }

    /// Frees a lane whose stuck event was skipped or erased.
    pub(super) fn give_up_stuck(&mut self, id: &LaneId, sequence: Sequence) {
        self.lanes.finish(id, sequence);
        self.failure_state.clear_unresolved();
        if self.lanes.iter().all(|(_, lane)| lane.retrying.is_none()) {
            self.breaker = CircuitBreaker::default();
        }
    }

    /// Replaces the schedule's state by the stored one. The outcomes of requests in flight are then only added to the
    /// history.
    fn restore(&mut self, StoredState { progress, position, lagging, .. }: StoredState, now: Moment) {
        // A time that was stored under a wrong clock must not make a wait longer than the policy allows.
        let longest = self.subscription.rules.policy.retry.max.0;
        let bounded = |at: Option<Timestamp>| at.map(|at| now + at.since(now.wall).min(longest));
        let retrying = |stuck: Stuck| {
            let due = bounded(stuck.next_attempt_at);
            let stuck = Stuck { since: stuck.since.min(now.wall), next_attempt_at: due.map(|due| due.wall), ..stuck };
            Retrying { stuck, due: due.unwrap_or(now).steady, failure_run: Some(0) }
        };
        let Progress { cursor, suspension, tries, strikes, next_attempt_at, .. } = progress;
        let frontier = position.window.as_ref().map_or(cursor, |window| window.frontier);
        let is_ahead = [next_attempt_at.map(|at| at - Period(longest)), progress.failing_since];
        if is_ahead.into_iter().flatten().any(|at| at > now.wall) {
            self.storage.save_soon();
        }

        self.scan.restart_at(frontier);
        self.lanes = Lanes::restore(position, self.lanes.limits);
        (self.suspension, self.breaker, self.batching) = (suspension, CircuitBreaker::default(), Batching::default());
        self.failure_state =
            FailureState::restore(&progress, lagging.iter().any(|lane| lane.stuck.is_some()), now.wall);
        if self.lanes.order != Order::Feed {
            self.breaker = CircuitBreaker::restore(strikes, tries, bounded(next_attempt_at));
        } else if let (1.., Some(failure), Some(since)) = (tries, progress.failure, progress.failing_since) {
            self.lanes
                .mark_stuck(&LaneId::default(), retrying(Stuck { tries, strikes, failure, since, next_attempt_at }));
        }
        for row in lagging {
            let lag = Lag { read_through: row.cursor.max(cursor), last_passed: row.id.event.unwrap_or(frontier) };
            self.lanes.restore_lagging(row.id, lag, row.stuck.map(retrying));
            self.storage.save_when_idle();
        }
        self.enqueue_all();
        self.erasures.must_check |= self.erasures.last > 0 && !self.lanes.is_empty();
        self.slots.outdated = self.slots.in_flight();
        self.storage.unsaved.iter_mut().for_each(|record| (record.parks, record.disables) = (false, false));
        if let Some(attempt) = self.storage.unsaved.last().map(|record| record.attempt.clone()) {
            self.finish_rest_of_batch(&attempt);
        }
    }
}
