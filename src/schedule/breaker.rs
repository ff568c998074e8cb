//! A circuit breaker for the orders `key` and `none`. It pauses the whole subscription when the receiver is down or
//! asks for fewer requests.
//!
//! A series of events that the receiver cannot handle looks just like an outage. So from the time that the breaker
//! suspects an outage, it probes with events that are unlike the failed ones: the newest, and some from all over the
//! backlog.

use std::time::Duration;

use foldhash::HashSet;

use crate::model::attempt::FailureCause;
use crate::model::names::Sequence;
use crate::model::progress::LaneId;
use crate::model::time::Moment;

/// The receiver counts as down once this many times `concurrency` lanes have failed in a row.
const ROUNDS_UNTIL_DOWN: u32 = 3;

#[derive(Default)]
pub struct CircuitBreaker {
    /// How many lanes have had a first attempt fail since the last success, not counting failures that the event was to
    /// blame for.
    pub failed_lanes: u32,
    counted_lanes: HashSet<LaneId>,
    /// Identifies the current run of failures. Each success increments it.
    pub failure_run: u32,
    /// The number of consecutive pauses with no success between them.
    pub pauses: u32,
    /// No event is delivered before this time.
    pub paused_until: Option<Moment>,
    /// Limits the concurrency after a pause, starting at one. If the receiver asked for the pause, each success adds a
    /// slot. Otherwise the first success lifts the limit.
    allowed_slots: Option<u32>,
    /// Incremented with each pause. A request that began before a pause says nothing about the receiver's state after
    /// it.
    pub generation: u32,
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
    /// The breaker's generation when the request began.
    pub generation: u32,
    pub cause: FailureCause,
    pub is_retry: bool,
    pub head: Sequence,
}

impl CircuitBreaker {
    pub fn restore(failed_lanes: u32, pauses: u32, paused_until: Option<Moment>) -> Self {
        Self { failed_lanes, pauses, paused_until, allowed_slots: (pauses > 0).then_some(1), ..Self::default() }
    }

    /// Returns how many requests may be in flight.
    pub fn slots(&self, concurrency: u32) -> u32 {
        self.allowed_slots.map_or(concurrency, |allowed_slots| allowed_slots.min(concurrency))
    }

    /// Whether `concurrency` lanes have failed in a row. The cause may be the receiver, or a series of bad events.
    pub fn suspects_outage(&self, concurrency: u32) -> bool {
        self.failed_lanes >= concurrency
    }

    pub fn is_down(&self, concurrency: u32) -> bool {
        self.failed_lanes >= ROUNDS_UNTIL_DOWN * concurrency
    }

    /// Returns the index of the lane to probe with, out of `count` waiting ones. It alternates between the newest lane
    /// and one chosen by the golden ratio, which spreads any number of picks evenly.
    pub fn pick_probe(&mut self, count: usize) -> Option<usize> {
        let (newest, number) = (count.checked_sub(1)?, self.probes);
        self.probes = number.wrapping_add(1);
        let spread = (f64::from(number / 2 + 1) * 0.618_033_988_75).fract() * count as f64;
        Some(if number.is_multiple_of(2) { newest } else { newest.min(spread as usize) })
    }

    pub fn head_moved(&mut self, head: Sequence) {
        if !self.is_pause_requested && self.head_when_down.take_if(|known| head > *known).is_some() {
            (self.paused_until, self.probes) = (None, 0);
        }
    }

    /// Records the success of a request that began in `generation`.
    pub fn succeeded(&mut self, generation: u32) {
        (self.failed_lanes, self.failure_run, self.head_when_down) = (0, self.failure_run.wrapping_add(1), None);
        self.counted_lanes.clear();
        if generation == self.generation || !self.is_pause_requested {
            (self.pauses, self.paused_until) = (0, None);
            self.allowed_slots = self
                .allowed_slots
                .filter(|_| self.is_pause_requested)
                .map(|allowed_slots| allowed_slots.saturating_add(1));
        }
    }

    /// Records a failure, and starts or extends a pause if one is due. `pause` gives the length of the n-th consecutive
    /// pause.
    pub fn failed(&mut self, failed: FailedRequest, concurrency: u32, now: Moment, pause: impl Fn(u32) -> Duration) {
        let FailedRequest { lane, generation, cause, is_retry, head } = failed;
        if cause != FailureCause::Event
            && !is_retry
            && !self.is_down(concurrency)
            && self.counted_lanes.insert(lane.clone())
        {
            self.failed_lanes += 1;
            self.head_when_down = self.is_down(concurrency).then_some(head);
        }
        let is_requested = cause == FailureCause::Overload;
        if !is_requested && (cause == FailureCause::Event || !self.is_down(concurrency)) {
            return;
        }
        if generation == self.generation {
            (self.generation, self.pauses) = (generation.wrapping_add(1), self.pauses.saturating_add(1));
            (self.allowed_slots, self.is_pause_requested, self.paused_until) =
                (Some(1), is_requested, Some(now + pause(self.pauses)));
        } else if is_requested {
            let paused_until = now + pause(self.pauses);
            self.paused_until =
                self.paused_until.filter(|known| known.steady > paused_until.steady).or(Some(paused_until));
            (self.allowed_slots, self.is_pause_requested) = (Some(1), true);
        }
    }
}
