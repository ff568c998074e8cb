//! A circuit breaker for the orders `key` and `none`. It pauses the whole subscription when the receiver is down or
//! asks for fewer requests.
//!
//! A series of events that the receiver cannot handle looks just like an outage. So from the time that the breaker
//! suspects an outage, it probes with events that are unlike the failed ones: the newest, and some from all over the
//! backlog.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::model::attempt::FailureCause;
use crate::model::names::Sequence;
use crate::model::progress::{BreakerState, LaneId};
use crate::model::time::Moment;

/// The receiver counts as down once this many times `concurrency` lanes have failed in a row.
const ROUNDS_UNTIL_DOWN: u32 = 3;
/// The fractional part of the golden ratio. Its multiples spread any number of picks evenly.
const GOLDEN_RATIO: f64 = 0.618_033_988_75;

/// Identifies a series of failures with no success between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FailureRun(u32);

/// Identifies a pause. A request that began before a pause says nothing about the receiver's state after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PauseNumber(u32);

#[derive(Default)]
pub struct CircuitBreaker {
    state: BreakerState,
    /// The lanes that `state.failed_lanes` has counted.
    counted_lanes: HashSet<LaneId>,
    failure_run: FailureRun,
    last_pause: PauseNumber,
    /// No event is delivered before this time.
    paused_until: Option<Moment>,
    /// Limits the concurrency after a pause, starting at one. If the receiver asked for the pause, each success adds a
    /// slot. Otherwise the first success lifts the limit.
    allowed_slots: Option<u32>,
    /// Whether the receiver asked for the last pause, with a 429 or 503. A success of an earlier request does not end
    /// such a pause.
    is_pause_requested: bool,
    /// The feed's head when the receiver was judged down. The first event past it ends one pause early, to be tried as
    /// a probe.
    head_when_down: Option<Sequence>,
    /// How many probes have been picked.
    probes: u32,
}

pub struct FailedRequest<'a> {
    pub lane: &'a LaneId,
    pub after_pause: PauseNumber,
    pub cause: FailureCause,
    pub is_retry: bool,
    pub head: Sequence,
}

impl CircuitBreaker {
    pub fn restore(state: BreakerState, paused_until: Option<Moment>) -> Self {
        Self { state, paused_until, allowed_slots: (state.pauses > 0).then_some(1), ..Self::default() }
    }

    pub fn state(&self) -> BreakerState {
        self.state
    }

    pub fn failure_run(&self) -> FailureRun {
        self.failure_run
    }

    pub fn last_pause(&self) -> PauseNumber {
        self.last_pause
    }

    pub fn paused_until(&self) -> Option<Moment> {
        self.paused_until
    }

    /// Returns when the pause ends, on the monotonic clock.
    pub fn resumes_at(&self) -> Option<Instant> {
        self.paused_until.map(|until| until.steady)
    }

    pub fn end_pause(&mut self) {
        self.paused_until = None;
    }

    /// Returns how many requests may be in flight.
    pub fn slots(&self, concurrency: u32) -> u32 {
        self.allowed_slots.map_or(concurrency, |allowed_slots| allowed_slots.min(concurrency))
    }

    /// Whether `concurrency` lanes have failed in a row. The cause may be the receiver, or a series of bad events.
    pub fn suspects_outage(&self, concurrency: u32) -> bool {
        self.state.failed_lanes >= concurrency
    }

    fn is_down(&self, concurrency: u32) -> bool {
        self.state.failed_lanes >= ROUNDS_UNTIL_DOWN * concurrency
    }

    /// Whether the receiver is down, or has yet to get all its slots back after a pause.
    pub fn is_cautious(&self, concurrency: u32) -> bool {
        self.is_down(concurrency) || self.slots(concurrency) < concurrency
    }

    /// Returns the index of the lane to probe with, out of `count` waiting ones. It alternates between the newest lane
    /// and one from anywhere.
    pub fn pick_probe(&mut self, count: usize) -> Option<usize> {
        let newest = count.checked_sub(1)?;
        let number = self.probes;
        self.probes = number.wrapping_add(1);
        let spread = (f64::from(number / 2 + 1) * GOLDEN_RATIO).fract() * count as f64;
        Some(if number.is_multiple_of(2) { newest } else { newest.min(spread as usize) })
    }

    pub fn head_moved(&mut self, head: Sequence) {
        if !self.is_pause_requested && self.head_when_down.is_some_and(|known| head > known) {
            self.head_when_down = None;
            self.paused_until = None;
            self.probes = 0;
        }
    }

    /// Records a success. If that ends an outage, returns the run of failures that the outage was.
    pub fn succeeded(&mut self, after_pause: PauseNumber, concurrency: u32) -> Option<FailureRun> {
        let outage = self.is_down(concurrency).then_some(self.failure_run);
        self.failure_run.0 = self.failure_run.0.wrapping_add(1);
        self.state.failed_lanes = 0;
        self.counted_lanes.clear();
        self.head_when_down = None;
        if after_pause == self.last_pause || !self.is_pause_requested {
            self.state.pauses = 0;
            self.paused_until = None;
            self.allowed_slots = match self.allowed_slots {
                Some(allowed_slots) if self.is_pause_requested => Some(allowed_slots.saturating_add(1)),
                _ => None,
            };
        }
        outage
    }

    /// Records a failure, and starts or extends a pause if one is due. `pause` gives the length of the n-th consecutive
    /// pause.
    pub fn failed(&mut self, failed: FailedRequest, concurrency: u32, now: Moment, pause: impl Fn(u32) -> Duration) {
        let FailedRequest { lane, after_pause, cause, is_retry, head } = failed;
        if cause == FailureCause::Event {
            return;
        }
        if !is_retry && !self.is_down(concurrency) && !self.counted_lanes.contains(lane) {
            self.counted_lanes.insert(lane.clone());
            self.state.failed_lanes += 1;
            self.head_when_down = self.is_down(concurrency).then_some(head);
        }
        let is_requested = cause == FailureCause::Overload;
        if after_pause == self.last_pause && (is_requested || self.is_down(concurrency)) {
            self.last_pause.0 = self.last_pause.0.wrapping_add(1);
            self.state.pauses = self.state.pauses.saturating_add(1);
            self.paused_until = Some(now + pause(self.state.pauses));
            self.allowed_slots = Some(1);
            self.is_pause_requested = is_requested;
        } else if is_requested {
            let until = now + pause(self.state.pauses);
            if self.paused_until.is_none_or(|known| known.steady <= until.steady) {
                self.paused_until = Some(until);
            }
            self.allowed_slots = Some(1);
            self.is_pause_requested = true;
        }
    }
}
