//! Decides what a subscription does next, in every order. It does no I/O and reads no clock: its actor
//! asks for the [`Step`]s, carries them out, and reports back.
//!
//! A scan runs through the feed and deals the events out to lanes: one lane for the `feed` order, one for
//! each key, or one for each event. A lane has one request out at a time. A request keeps its lane and
//! its slot until its outcome is saved, so a crash repeats only what was in flight.

mod batching;
mod breaker;
mod commands;
mod erasure;
mod erasure_state;
mod failure_state;
mod lane;
mod lanes;
mod loading;
mod outcomes;
mod reading;
mod run_command;
mod saving;
mod scan;
mod sending;
#[cfg(test)]
mod simulation;
mod step;
mod storage;
mod tenant_limits;
mod turns;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::batching::Batching;
use self::breaker::CircuitBreaker;
pub use self::commands::CommandEvents;
use self::commands::Commands;
use self::erasure_state::ErasureState;
use self::failure_state::FailureState;
use self::lanes::Lanes;
use self::scan::Scan;
pub use self::step::{
    ErasureCheck, ErasureFindings, Flight, LaneRead, Loaded, Permit, Record, Save, SendReason, Step, Stored, Version,
};
use self::storage::Storage;
use self::tenant_limits::TenantLimits;
use self::turns::{Queues, Turn};
use super::order::Order;
use super::progress::{Hold, Replay};
use super::subscription::Subscription;
use super::time::Moment;

/// After a longer wait for a timer or a permit, the stored state is read again: a pause or an edit that was
/// acknowledged meanwhile must hold for the next request.
const MAX_STALENESS: Duration = Duration::from_millis(25);

pub struct Schedule {
    subscription: Arc<Subscription>,
    hold: Option<Hold>,
    scan: Scan,
    lanes: Lanes,
    queues: Queues,
    turn: Turn,
    commands: Commands,
    slots: Slots,
    breaker: CircuitBreaker,
    batching: Batching,
    failure_state: FailureState,
    storage: Storage,
    erasures: ErasureState,
    replay: Replay,
    tenant_limits: TenantLimits,
    /// The one that [`Self::next`] was last called with.
    permit: Permit,
    /// When the last request began, as far as `rateLimit` is concerned.
    last_sent_at: Option<Instant>,
    /// Rises each time that the waits for a retry are ended.
    wake_generation: u32,
    /// Rises when the answers to earlier requests must no longer be stored.
    response_generation: u32,
    /// The earliest time that some work was found to wait for.
    wake_at: Option<Instant>,
}

/// What is under way.
#[derive(Default)]
struct Slots {
    /// Requests whose outcome is not saved yet.
    in_flight: u32,
    /// Those of them that retry a stuck lane.
    retries: u32,
    /// Those of them from before an operator moved the cursor. Nothing is sent beside them.
    outdated: u32,
    /// Those of them that no other may begin beside.
    exclusive: u32,
    lane_reads: u32,
    is_reading_open: bool,
}

impl Schedule {
    /// The next thing to do. Call it until it says to wait or to stop, and again after each answer.
    pub fn next(&mut self, now: Moment, permit: Permit) -> Step {
        let was_held_back = std::mem::replace(&mut self.permit, permit) == Permit::Wait && permit > Permit::Wait;
        let has_waited = self.wake_at.take().is_some_and(|at| at <= now.steady) || was_held_back;
        if has_waited && !self.storage.was_seen_within(MAX_STALENESS, now) {
            self.reload();
        }
        if permit == Permit::Stop && self.slots.in_flight == 0 {
            return Step::Stop;
        }
        // An outcome is saved before anything else, and a change is read before anything is sent.
        if let Some(step) = self.load().or_else(|| self.save_outcomes()) {
            return step;
        }
        if permit == Permit::Stop || !self.storage.is_current() {
            return Step::Wait(None);
        }
        if !self.erasures.are_settled() {
            return self.check_for_erased().unwrap_or(Step::Wait(None));
        }
        self.apply_order_change();
        if permit > Permit::Wait
            && let Some(step) = self.fill_slot(now)
        {
            return step;
        }
        self.read_ahead(now).or_else(|| self.save_position()).unwrap_or(Step::Wait(self.wake_at))
    }

    /// Gives a free slot to the first kind of work that has a use for it, beginning where the last left off.
    fn fill_slot(&mut self, now: Moment) -> Option<Step> {
        let taken = self.slots.in_flight + u32::from(self.commands.holds_a_slot());
        let is_blocked = self.slots.outdated > 0 || self.slots.exclusive > 0 || (self.is_throttled() && taken > 0);
        let earliest = self.next_rate_slot().max(self.tenant_limits.all_wait_until(now.steady));
        if taken >= self.concurrency() || is_blocked || self.must_wait(earliest, now) {
            return None;
        }
        let may_deliver = self.hold.is_none()
            && taken < self.breaker.slots(self.concurrency())
            && !self.must_wait(self.breaker.paused_until.map(|until| until.steady), now);
        if self.breaker.is_down(self.concurrency()) || self.breaker.slots(self.concurrency()) < self.concurrency() {
            // An event that has not failed yet is the least likely to bring the next pause on.
            self.turn = Turn::Live;
        }
        (0..Turn::COUNT).find_map(|_| {
            let turn = self.turn;
            self.turn = turn.following();
            match turn {
                Turn::Command => self.run_command(now),
                Turn::Live | Turn::CatchUp | Turn::Retry => may_deliver.then(|| self.deliver(turn, now))?,
            }
        })
    }

    /// Leaving `feed` needs only the request that is out to end. Any other change of order waits until
    /// all that the scan has reached is done, and the scan stands still meanwhile.
    fn apply_order_change(&mut self) {
        let wanted = self.subscription.rules.pace.order;
        if wanted != self.lanes.order && self.slots.in_flight == 0 {
            if self.lanes.order == Order::Feed {
                self.scan.restart_at(self.lanes.cursor(self.scan.frontier()));
            } else if !self.lanes.is_empty() {
                return;
            }
            self.lanes.begin_order(wanted);
            (self.queues, self.breaker) = Default::default();
            self.storage.save_soon();
        }
    }

    pub fn subscription(&self) -> &Arc<Subscription> {
        &self.subscription
    }

    /// Whether no request is out, unsaved, or waiting for a load.
    pub fn is_at_rest(&self) -> bool {
        self.slots.in_flight == 0 && self.storage.is_current()
    }

    /// Gives back the room of collections that have emptied.
    pub fn shrink(&mut self) {
        self.lanes.shrink();
        self.scan.shrink();
        self.queues.live.shrink_to_fit();
        self.queues.catch_up.shrink_to_fit();
    }

    pub fn is_loading(&self) -> bool {
        !self.storage.is_current()
    }

    /// Whether more events are known to wait behind those that are out.
    pub fn has_more_to_send(&self) -> bool {
        self.hold.is_none() && self.scan.frontier() < self.scan.head()
    }

    /// It has been told of every change to its subscription up to this count.
    pub fn has_heard_of(&mut self, change_count: i64) {
        self.storage.change_count = self.storage.change_count.max(change_count);
    }

    fn is_throttled(&self) -> bool {
        self.permit < Permit::Send
    }

    fn concurrency(&self) -> u32 {
        self.subscription.rules.pace.concurrency.filter(|_| self.lanes.order != Order::Feed).unwrap_or(1)
    }

    fn next_rate_slot(&self) -> Option<Instant> {
        Some(self.last_sent_at? + self.subscription.rules.rate_limit()?.interval())
    }

    /// Whether `until` lies ahead. If so, [`Self::next`] asks to be called again by then.
    fn must_wait(&mut self, until: Option<Instant>, now: Moment) -> bool {
        let ahead = until.filter(|until| *until > now.steady);
        self.wake_at = self.wake_at.into_iter().chain(ahead).min();
        ahead.is_some()
    }
}
