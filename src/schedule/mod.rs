//! Decides what one subscription does next, whatever its `order`. A [`Schedule`] does no I/O and reads no clock: its
//! actor calls [`Schedule::next`], carries out the [`Step`] that it gets, and reports the result.
//!
//! # Terms
//!
//! - The **feed** is a repository's events by sequence, and its **head** is the last sequence.
//! - An event is **done** once it is delivered, parked, or rejected by the filter. The **cursor** is the sequence up to
//!   which every event is done.
//! - A **lane** is a series of events that are sent one at a time, in order. The order `feed` has a single lane, `key`
//!   has one for each key, and `none` has one for each event.
//! - The **scan** reads through the feed and puts each event into its lane. The **frontier** is the last sequence that
//!   it has reached, so cursor ≤ frontier ≤ head.
//! - A lane is **stuck** while its first event has failed and waits for a retry.
//! - A lane is **lagging** when it is stuck or has more events than its queue may hold. It then has a stored row with a
//!   cursor of its own, and it reads its events from the database later.
//! - An event is **open** if it is at or below the frontier, is not done, and is in a lane that is not lagging. The
//!   **window** is the stored frontier with the open events. The orders `key` and `none` need it, since their events
//!   finish out of order.
//! - A **slot** is the right to have one request in flight. There are `concurrency` of them.
//! - A **suspension** is a pause by an operator, or the disabling after failures. Its column is `hold`.
//! - The **circuit breaker** pauses all lanes of the orders `key` and `none` while the receiver itself is failing.
//! - A **command** is a test, a resend or a retry of parked events that someone has asked for.
//!
//! A request keeps its lane and its slot until its outcome is saved, so a crash repeats only what was in flight.
//!
//! # Files
//!
//! `step` is the interface to the actor. An event passes through `reading`, `sending`, `outcomes` and `saving`.
//! `loading`, `operator_change`, `erasure` and `run_command` handle what operators do. Those eight add methods to
//! [`Schedule`], and the other files each hold a part of its state. `version` explains how a schedule finds out that it
//! is out of date.

mod batching;
mod breaker;
mod commands;
mod erasure;
mod failure_state;
mod lane;
mod lanes;
mod loading;
mod operator_change;
mod outcomes;
mod reading;
mod run_command;
mod saving;
mod scan;
mod sending;
#[cfg(test)]
mod simulation;
mod slots;
mod step;
mod storage;
mod stored_state;
mod tenant_limits;
mod turns;
mod version;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::batching::Batching;
use self::breaker::CircuitBreaker;
pub use self::commands::CommandEvents;
use self::commands::Commands;
use self::failure_state::FailureState;
use self::lanes::Lanes;
pub use self::operator_change::OperatorChange;
use self::scan::Scan;
pub use self::slots::RequestId;
use self::slots::Slots;
pub use self::step::{
    AttemptRecord, ErasureCheck, ErasureFindings, InFlight, LaneRead, Permit, Save, SendReason, Step,
};
use self::storage::Storage;
pub use self::stored_state::{Loaded, StoredState};
use self::tenant_limits::TenantLimits;
use self::turns::{Queues, Turn};
pub use self::version::Version;
use crate::model::progress::{Replay, RetryState, Suspension};
use crate::model::subscription::Subscription;
use crate::model::time::Moment;

/// After waiting for a timer or a permit, the schedule reloads a stored state that is older than this. A pause or an
/// edit that was acknowledged during the wait must apply to the next request.
const MAX_STALENESS: Duration = Duration::from_millis(25);

/// The delivery state of one subscription.
pub struct Schedule {
    subscription: Arc<Subscription>,
    suspension: Option<Suspension>,
    scan: Scan,
    lanes: Lanes,
    queues: Queues,
    turn: Turn,
    commands: Commands,
    slots: Slots,
    reads: Reads,
    breaker: CircuitBreaker,
    batching: Batching,
    failure_state: FailureState,
    storage: Storage,
    replay: Replay,
    tenant_limits: TenantLimits,
    /// The permit that [`Self::next`] was last called with.
    permit: Permit,
    /// When the last request began, for the spacing that `rateLimit` requires.
    last_sent_at: Option<Instant>,
    /// The earliest time that any work waits for, collected during one call of [`Self::next`].
    wake_at: Option<Instant>,
}

/// The reads of events that are in progress, other than the scan's.
#[derive(Default)]
struct Reads {
    lanes: u32,
    is_reading_open: bool,
}

impl Schedule {
    /// Returns the next step. Call it until it returns `Wait` or `Stop`, and again after reporting each result.
    pub fn next(&mut self, now: Moment, permit: Permit) -> Step {
        let was_held_back = self.permit == Permit::Wait && permit > Permit::Wait;
        let has_waited = was_held_back || self.wake_at.is_some_and(|at| at <= now.steady);
        self.permit = permit;
        self.wake_at = None;
        if has_waited && !self.storage.was_seen_within(MAX_STALENESS, now) {
            self.reload();
        }
        if permit == Permit::Stop && self.slots.in_flight() == 0 {
            return Step::Stop;
        }
        // Loads and saves come first, so that nothing is sent before a change is read or an outcome is being saved.
        if let Some(step) = self.load() {
            return step;
        }
        if self.storage.must_check_erasure {
            return self.check_for_erased().unwrap_or(Step::Wait(None));
        }
        if let Some(step) = self.save_outcomes() {
            return step;
        }
        if permit == Permit::Stop || !self.storage.is_current() {
            return Step::Wait(None);
        }
        self.apply_order_change();
        if permit > Permit::Wait
            && !self.is_leaving_feed_order()
            && let Some(step) = self.fill_slot(now)
        {
            return step;
        }
        self.read_ahead(now).or_else(|| self.save_position()).unwrap_or(Step::Wait(self.wake_at))
    }

    /// Offers a free slot to each kind of work in round-robin order, and returns the step of the first that can use it.
    fn fill_slot(&mut self, now: Moment) -> Option<Step> {
        let taken = self.slots.in_flight() + u32::from(self.commands.holds_a_slot());
        let is_blocked = self.slots.is_blocked() || (self.is_throttled() && taken > 0);
        let earliest = self.next_send_due().max(self.tenant_limits.all_wait_until(now.steady));
        if taken >= self.concurrency() || is_blocked || self.must_wait(earliest, now) {
            return None;
        }
        let may_deliver = self.suspension.is_none()
            && taken < self.breaker.slots(self.concurrency())
            && !self.must_wait(self.breaker.resumes_at(), now);
        if self.breaker.is_cautious(self.concurrency()) {
            // Prefer an event that has not failed yet, since it is the least likely to trip the breaker again.
            self.turn = Turn::Live;
        }
        for _ in 0..Turn::COUNT {
            let turn = self.turn;
            self.turn = turn.following();
            let step = match turn {
                Turn::Command => self.run_command(now),
                Turn::Live | Turn::CatchUp | Turn::Retry if may_deliver => self.deliver(turn, now),
                Turn::Live | Turn::CatchUp | Turn::Retry => None,
            };
            if step.is_some() {
                return step;
            }
        }
        None
    }

    /// Switches to an edited `order` as soon as that is safe. Leaving `feed` only needs the request in flight to end.
    /// Any other change waits until every event up to the frontier is done, and the scan stops meanwhile.
    fn apply_order_change(&mut self) {
        let wanted = self.subscription.rules.pace.order;
        if wanted != self.lanes.order && self.slots.in_flight() == 0 {
            if self.lanes.is_single() {
                self.scan.restart_at(self.lanes.cursor(self.scan.frontier()));
            } else if !self.lanes.is_empty() {
                return;
            }
            self.lanes.begin_order(wanted);
            self.queues = Queues::default();
            self.breaker = CircuitBreaker::default();
            self.storage.save_soon();
        }
    }

    /// Whether the database still has the `feed` order. A skip would then move the cursor, and so repeat whatever the
    /// lanes had in flight.
    fn is_leaving_feed_order(&self) -> bool {
        !self.lanes.is_single() && matches!(self.storage.retry_state, RetryState::Lane(_))
    }

    pub fn subscription(&self) -> &Arc<Subscription> {
        &self.subscription
    }

    /// Whether no request is in flight or unsaved, and no load is due or running.
    pub fn is_idle(&self) -> bool {
        self.slots.in_flight() == 0 && self.storage.is_current()
    }

    /// Frees the spare capacity of the schedule's collections.
    pub fn shrink(&mut self) {
        self.lanes.shrink();
        self.slots.shrink();
        self.scan.shrink();
        self.queues.live.shrink_to_fit();
        self.queues.catch_up.shrink_to_fit();
    }

    pub fn is_loading(&self) -> bool {
        !self.storage.is_current()
    }

    /// Whether the subscription is not suspended, and the feed is known to have events past the frontier.
    pub fn has_more_to_send(&self) -> bool {
        self.suspension.is_none() && self.scan.frontier() < self.scan.head()
    }

    /// Notes that every change to this subscription up to `change_count` has been reported through [`Self::reload`].
    pub fn note_change_count(&mut self, change_count: i64) {
        self.storage.change_count = self.storage.change_count.max(change_count);
    }

    /// Whether the permit is less than [`Permit::Send`], so that requests and reads must be few and small.
    fn is_throttled(&self) -> bool {
        self.permit < Permit::Send
    }

    fn concurrency(&self) -> u32 {
        if self.lanes.is_single() { 1 } else { self.subscription.rules.pace.concurrency.unwrap_or(1) }
    }

    /// Returns when `rateLimit` allows the next request.
    fn next_send_due(&self) -> Option<Instant> {
        Some(self.last_sent_at? + self.subscription.rules.rate_limit()?.interval())
    }

    /// Returns whether `until` is in the future. If so, [`Self::next`] asks to be called again by then.
    fn must_wait(&mut self, until: Option<Instant>, now: Moment) -> bool {
        let ahead = until.filter(|until| *until > now.steady);
        self.wake_at = self.wake_at.into_iter().chain(ahead).min();
        ahead.is_some()
    }
}
