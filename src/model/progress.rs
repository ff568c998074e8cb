//! The delivery state machine. The cursor passes an event only after a 2xx, once it is parked, or
//! because the subscription does not want it.

use super::attempt::{Attempt, ErrorCode, Failure};
use super::names::Sequence;
use super::subscription::{Format, Rules};
use super::time::Timestamp;
use super::words;

words! {
    /// Why a subscription sends nothing, keeping its backlog.
    Hold { Paused = "paused", Disabled = "disabled" }
}

words! {
    State { Active = "active", Failing = "failing", Paused = "paused", Disabled = "disabled", Detached = "detached" }
}

words! {
    /// What someone has asked a subscription's owner to send, between its own requests.
    CommandKind { Test = "test", Retry = "retry", RetryAll = "retry_all" }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub cursor: Sequence,
    pub hold: Option<Hold>,
    /// Failed attempts since it began failing.
    pub failures: u32,
    /// Those of them on the event that is next in line. They set the pause.
    pub tries: u32,
    /// Those of the tries that count toward `retry.limit`.
    pub strikes: u32,
    pub failure: Option<Failure>,
    /// Ends with a success, or when nothing waits. Alerts go by this.
    pub failing_since: Option<Timestamp>,
    /// Ends only with a success or a resume. `disableAfter` goes by this.
    pub unsuccessful_since: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
}

/// What must go with a change of progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The event is given up: copy it to the parked ones.
    pub park: bool,
    pub disable: bool,
    /// Send this batch's events singly, to find the one that is refused.
    pub split: bool,
    pub recovered: bool,
}

impl Progress {
    pub fn state(&self, detached: bool) -> State {
        match self.hold {
            _ if detached => State::Detached,
            Some(Hold::Paused) => State::Paused,
            Some(Hold::Disabled) => State::Disabled,
            None if self.failing_since.is_some() => State::Failing,
            None => State::Active,
        }
    }

    /// Puts the cursor elsewhere. The event that is then next in line starts afresh.
    pub fn move_to(&mut self, cursor: Sequence) {
        if cursor != self.cursor {
            (self.cursor, self.tries, self.strikes, self.next_attempt_at) = (cursor, 0, 0, None);
        }
    }

    /// Nothing waits, so nothing is failing.
    pub fn settle(&mut self) {
        *self = Self {
            cursor: self.cursor,
            hold: self.hold,
            unsuccessful_since: self.unsuccessful_since,
            last_success_at: self.last_success_at,
            ..Self::default()
        };
    }

    pub fn resume(&mut self) {
        if self.hold.take().is_some() {
            self.settle();
            self.unsuccessful_since = None;
        }
    }

    /// Takes in the success of a parked event. What is next in line may still be failing.
    pub fn redelivered(&mut self, now: Timestamp) -> Effects {
        let was_unsuccessful = self.unsuccessful_since.is_some();
        self.last_success_at = Some(now);
        self.unsuccessful_since = self.failing_since.map(|_| now);
        Effects { recovered: was_unsuccessful && self.unsuccessful_since.is_none(), ..Effects::default() }
    }

    /// Takes in an attempt at what was next in line. `jitter` is from 0 to 1.
    pub fn attempted(&mut self, attempt: &Attempt, rules: &Rules, jitter: f64) -> Effects {
        let now = attempt.ended_at();
        let Some(failure) = &attempt.outcome.failure else {
            self.move_to(attempt.through());
            self.settle();
            self.last_success_at = Some(now);
            return Effects { recovered: self.unsuccessful_since.take().is_some(), ..Effects::default() };
        };

        self.move_to(attempt.sequence.previous());
        self.failures = self.failures.saturating_add(1);
        self.tries = self.tries.saturating_add(1);
        self.strikes = self.strikes.saturating_add(u32::from(!failure.code.is_local()));
        self.failure = Some(failure.clone());
        self.failing_since.get_or_insert(now);
        let unsuccessful_for = now.since(*self.unsuccessful_since.get_or_insert(now));

        let (policy, status) = (rules.policy, attempt.outcome.status);
        let gone = rules.format == Format::Standard && status == Some(410);
        if gone || policy.disable_after.is_some_and(|after| unsuccessful_for >= after.0) {
            (self.hold, self.next_attempt_at) = (Some(Hold::Disabled), None);
            return Effects { disable: true, ..Effects::default() };
        }

        let given_up = !failure.code.is_local() && policy.retry.limit.is_some_and(|limit| self.strikes > limit);
        let several = attempt.through() > attempt.sequence;
        if given_up && !several {
            self.move_to(attempt.sequence);
            return Effects { park: true, ..Effects::default() };
        }
        self.next_attempt_at = Some(now + policy.retry.pause(self.tries, jitter, attempt.outcome.retry_after));
        let refused = failure.code == ErrorCode::Http4xx && !matches!(status, Some(408 | 429));
        let split = several && (given_up || refused);
        if split {
            (self.tries, self.strikes) = (0, 0);
        }
        Effects { split, ..Effects::default() }
    }
}

#[cfg(test)]
mod tests;
