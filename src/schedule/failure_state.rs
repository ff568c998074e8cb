//! Tracks whether a subscription is failing, and since when.

use std::time::Duration;

use crate::model::attempt::Failure;
use crate::model::progress::{Progress, Stuck};
use crate::model::time::{Moment, Timestamp};

#[derive(Default)]
pub struct FailureState {
    failures: u32,
    /// The time of the first failure that no success or skip has followed, and the latest such failure. Parking an
    /// event does not clear it, because a receiver that accepts nothing is still failing.
    unresolved: Option<(Timestamp, Failure)>,
    unsuccessful_since: Option<Timestamp>,
    /// The first such failure that this worker saw. The time since then is taken from the monotonic clock, so that a
    /// step of the wall clock disables nothing.
    first_seen: Option<Moment>,
    pub last_success_at: Option<Timestamp>,
}

impl FailureState {
    /// Restores the state from `stored`. A time in the future was stored under a wrong clock, and is replaced by `now`.
    pub fn restore(stored: &Progress, any_stuck: bool, now: Timestamp) -> Self {
        let past = |time: Option<Timestamp>| time.map(|time| time.min(now));
        let since = past(stored.failing_since).filter(|_| stored.unsuccessful_since.is_some() || !any_stuck);
        Self {
            failures: stored.failures,
            unresolved: since.zip(stored.failure.clone()),
            unsuccessful_since: past(stored.unsuccessful_since),
            first_seen: None,
            last_success_at: past(stored.last_success_at),
        }
    }

    pub fn failed(&mut self, failure: &Failure, at: Timestamp) {
        self.failures = self.failures.saturating_add(1);
        let since = self.unresolved.as_ref().map_or(at, |(since, _)| *since);
        self.unresolved = Some((since, failure.clone()));
    }

    /// Records a failure that counts toward `disableAfter`, and returns the time since the first such failure after the
    /// last success.
    pub fn unsuccessful_for(&mut self, at: Moment) -> Duration {
        let first = *self.first_seen.get_or_insert(at);
        let since = *self.unsuccessful_since.get_or_insert(at.wall);
        first.wall.since(since) + (at.steady - first.steady)
    }

    pub fn succeeded(&mut self, at: Timestamp) {
        self.unresolved = None;
        self.unsuccessful_since = None;
        self.last_success_at = Some(at);
        self.first_seen = None;
    }

    /// Clears the failure because its event was skipped, erased or filtered out. The time toward `disableAfter` keeps
    /// running.
    pub fn clear_unresolved(&mut self) {
        self.unresolved = None;
    }

    pub fn discard_response(&mut self) {
        if let Some((_, failure)) = &mut self.unresolved {
            failure.discard_response();
        }
    }

    pub fn resume(&mut self) {
        *self = Self { last_success_at: self.last_success_at, ..Self::default() };
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Returns a [`Progress`] with only the fields about failures set, and resets the count of failures if nothing is
    /// failing. `oldest` is the lane that has been stuck longest.
    pub fn summarize(&mut self, oldest: Option<&Stuck>) -> Progress {
        let unresolved = self.unresolved.as_ref();
        let failing_since = unresolved.map(|(since, _)| *since).into_iter().chain(oldest.map(|it| it.since)).min();
        if failing_since.is_none() {
            self.failures = 0;
        }
        Progress {
            failures: self.failures,
            failure: unresolved.map(|(_, failure)| failure).or(oldest.map(|stuck| &stuck.failure)).cloned(),
            failing_since,
            unsuccessful_since: self.unsuccessful_since,
            last_success_at: self.last_success_at,
            ..Progress::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_step_of_the_wall_clock_does_not_count_as_time_without_a_success() {
        let hour = Duration::from_secs(3600);
        let start = Moment { steady: Instant::now(), wall: Timestamp::FAR_PAST };
        let stored = Progress { unsuccessful_since: Some(start.wall), ..Progress::default() };
        let mut state = FailureState::restore(&stored, false, start.wall + hour);
        assert_eq!(state.unsuccessful_for(start + hour), hour);
        let stepped = Moment { wall: start.wall + 1000 * hour, ..start + 2 * hour };
        assert_eq!(state.unsuccessful_for(stepped), 2 * hour);
        state.succeeded(start.wall + 3 * hour);
        assert_eq!(state.unsuccessful_for(start + 4 * hour), Duration::ZERO);
    }
}
