//! Slows a whole subscription that sends in parallel, when its receiver is down or asks for that.

use std::time::Duration;

use crate::model::attempt::Blame;
use crate::model::time::Moment;

/// A receiver is down after this many rounds of `concurrency` events have failed in a row.
const ROUNDS: u32 = 3;

#[derive(Default)]
pub struct Brake {
    /// The events in a row whose first attempt failed, through no fault of their own.
    pub streak: u32,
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

    /// Takes in the success of a request that began in `round`.
    pub fn succeeded(&mut self, round: u32) {
        self.streak = 0;
        if round == self.round || !self.was_asked {
            (self.pauses, self.until) = (0, None);
            self.allowed = self.allowed.filter(|_| self.was_asked).map(|allowed| allowed.saturating_add(1));
        }
    }

    /// Takes in a failure. `pause` gives the length of the n-th pause in a row.
    pub fn failed(&mut self, failed: Failed, concurrency: u32, now: Moment, pause: impl Fn(u32) -> Duration) {
        let Failed { round, blame, is_retry } = failed;
        self.streak = self.streak.saturating_add(u32::from(blame != Blame::Event && !is_retry));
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

pub struct Failed {
    /// The round in which the request began.
    pub round: u32,
    pub blame: Blame,
    pub is_retry: bool,
}
