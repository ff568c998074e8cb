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
const ROUNDS: u32 = 3;

#[derive(Default)]
pub struct Brake {
    /// How many lanes have had a first attempt fail since the last success, through no fault of the event.
    pub streak: u32,
    counted: HashSet<LaneId>,
    /// Names the failures between two successes.
    pub run: u32,
    /// The pauses in a row, with no success in between.
    pub pauses: u32,
    /// Nothing is sent until then.
    pub until: Option<Moment>,
    /// After a pause one request is out at a time, and one more with each success.
    allowed: Option<u32>,
    /// Rises with each pause. A request from before a pause says nothing about the time after it.
    pub round: u32,
    /// Whether the receiver asked for the last pause, which a late success then does not end.
    was_asked: bool,
    /// The feed's head when the receiver was taken for down. The first event past it ends one pause early.
    head_when_down: Option<Sequence>,
    probes: u32,
}

pub struct Failed<'a> {
    pub lane: &'a LaneId,
    /// The round in which the request began.
    pub round: u32,
    pub blame: Blame,
    pub is_retry: bool,
    pub head: Sequence,
}

impl Brake {
    pub fn restore(streak: u32, pauses: u32, until: Option<Moment>) -> Self {
        Self { streak, pauses, until, allowed: (pauses > 0).then_some(1), ..Self::default() }
    }

    pub fn slots(&self, concurrency: u32) -> u32 {
        self.allowed.map_or(concurrency, |allowed| allowed.min(concurrency))
    }

    /// Whether a whole round has failed. The cause may lie in a run of bad events, or in the receiver.
    pub fn is_in_doubt(&self, concurrency: u32) -> bool {
        self.streak >= concurrency
    }

    pub fn is_down(&self, concurrency: u32) -> bool {
        self.streak >= ROUNDS * concurrency
    }

    /// Picks which of `count` waiting lanes to try while in doubt: in turn the newest, and one by the golden
    /// ratio, which spreads any number of picks evenly.
    pub fn pick(&mut self, count: usize) -> Option<usize> {
        let (newest, number) = (count.checked_sub(1)?, self.probes);
        self.probes = number.wrapping_add(1);
        let spread = (f64::from(number / 2 + 1) * 0.618_033_988_75).fract() * count as f64;
        Some(if number.is_multiple_of(2) { newest } else { newest.min(spread as usize) })
    }

    pub fn head_moved(&mut self, head: Sequence) {
        if !self.was_asked && self.head_when_down.take_if(|known| head > *known).is_some() {
            (self.until, self.probes) = (None, 0);
        }
    }

    /// Takes in the success of a request that began in `round`.
    pub fn succeeded(&mut self, round: u32) {
        (self.streak, self.run, self.head_when_down) = (0, self.run.wrapping_add(1), None);
        self.counted.clear();
        if round == self.round || !self.was_asked {
            (self.pauses, self.until) = (0, None);
            self.allowed = self.allowed.filter(|_| self.was_asked).map(|allowed| allowed.saturating_add(1));
        }
    }

    /// Takes in a failure. `pause` gives the length of the n-th pause in a row.
    pub fn failed(&mut self, failed: Failed, concurrency: u32, now: Moment, pause: impl Fn(u32) -> Duration) {
        let Failed { lane, round, blame, is_retry, head } = failed;
        if blame != Blame::Event && !is_retry && !self.is_down(concurrency) && self.counted.insert(lane.clone()) {
            self.streak += 1;
            self.head_when_down = self.is_down(concurrency).then_some(head);
        }
        let is_asked = blame == Blame::Overload;
        if !is_asked && (blame == Blame::Event || !self.is_down(concurrency)) {
            return;
        }
        if round == self.round {
            (self.round, self.pauses) = (round.wrapping_add(1), self.pauses.saturating_add(1));
            (self.allowed, self.was_asked, self.until) = (Some(1), is_asked, Some(now + pause(self.pauses)));
        } else if is_asked {
            let until = now + pause(self.pauses);
            self.until = self.until.filter(|known| known.steady > until.steady).or(Some(until));
            (self.allowed, self.was_asked) = (Some(1), true);
        }
    }
}
