//! Slows a whole subscription that sends in parallel, when its receiver is down or asks for that.
//!
//! A run of bad events looks just like a receiver that is down. So before and after it takes that view, the
//! brake has events tried that are unlike those that failed: the newest, and some from all over the backlog.

use std::time::Duration;

use foldhash::HashSet;

use crate::model::attempt::Blame;
use crate::model::names::Sequence;
use crate::model::progress::LaneId;
use crate::model::time::Moment;

/// A receiver is down after this many rounds of `concurrency` lanes have failed in a row.
const ROUNDS_UNTIL_DOWN: u32 = 3;

#[derive(Default)]
pub struct CircuitBreaker {
    /// How many lanes have had a first attempt fail since the last success, through no fault of the event.
    pub failed_lanes: u32,
    counted_lanes: HashSet<LaneId>,
    /// Names the failures between two successes.
    pub failure_run: u32,
    /// The pauses in a row, with no success in between.
    pub pauses: u32,
    /// Nothing is sent until then.
    pub paused_until: Option<Moment>,
    /// After a pause one request is out at a time, and one more with each success.
    allowed_slots: Option<u32>,
    /// Rises with each pause. A request from before a pause says nothing about the time after it.
    pub generation: u32,
    /// Whether the receiver asked for the last pause, which a late success then does not end.
    is_pause_requested: bool,
    /// The feed's head when the receiver was taken for down. The first event past it ends one pause early.
    head_when_down: Option<Sequence>,
    probes: u32,
}

pub struct FailedRequest<'a> {
    pub lane: &'a LaneId,
    /// The round in which the request began.
    pub generation: u32,
    pub blame: Blame,
    pub is_retry: bool,
    pub head: Sequence,
}

impl CircuitBreaker {
    pub fn restore(failed_lanes: u32, pauses: u32, paused_until: Option<Moment>) -> Self {
        Self { failed_lanes, pauses, paused_until, allowed_slots: (pauses > 0).then_some(1), ..Self::default() }
    }

    pub fn slots(&self, concurrency: u32) -> u32 {
        self.allowed_slots.map_or(concurrency, |allowed_slots| allowed_slots.min(concurrency))
    }

    /// Whether a whole round has failed. The cause may lie in a run of bad events, or in the receiver.
    pub fn suspects_outage(&self, concurrency: u32) -> bool {
        self.failed_lanes >= concurrency
    }

    pub fn is_down(&self, concurrency: u32) -> bool {
        self.failed_lanes >= ROUNDS_UNTIL_DOWN * concurrency
    }

    /// Picks which of `count` waiting lanes to try while in doubt: in turn the newest, and one by the golden
    /// ratio, which spreads any number of picks evenly.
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

    /// Takes in the success of a request that began in `round`.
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

    /// Takes in a failure. `pause` gives the length of the n-th pause in a row.
    pub fn failed(&mut self, failed: FailedRequest, concurrency: u32, now: Moment, pause: impl Fn(u32) -> Duration) {
        let FailedRequest { lane, generation, blame, is_retry, head } = failed;
        if blame != Blame::Event && !is_retry && !self.is_down(concurrency) && self.counted_lanes.insert(lane.clone()) {
            self.failed_lanes += 1;
            self.head_when_down = self.is_down(concurrency).then_some(head);
        }
        let is_requested = blame == Blame::Overload;
        if !is_requested && (blame == Blame::Event || !self.is_down(concurrency)) {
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
