//! Adaptive timeouts for statements.
//!
//! A dead server looks the same as a slow statement. So the timeout starts short, and doubles for a statement that
//! reaches it. Each call site has its own timeout, since a quick statement says nothing about the others.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Far more than most statements take, and short enough to get over a failover quickly.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);
/// A raised timeout is kept for this long after the statement last needed it. The same statement may be quick for one
/// repository and slow for the next.
const KEEP_RAISED_FOR: Duration = Duration::from_secs(60);

/// The line of our code that runs a statement.
pub type CallSite = &'static Location<'static>;

/// For each statement that was slow: its raised timeout, and when it was last slow.
#[derive(Default)]
pub struct AdaptiveTimeouts(Mutex<HashMap<CallSite, (Duration, Instant)>>);

impl AdaptiveTimeouts {
    pub fn get(&self, site: CallSite) -> Duration {
        let slow = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slow.get(site).map_or(DEFAULT_TIMEOUT, |(timeout, _)| *timeout)
    }

    /// Records the duration of a statement that ended or timed out at `now`.
    pub fn record(&self, site: CallSite, took: Duration, now: Instant) {
        let mut slow = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if took >= DEFAULT_TIMEOUT {
            slow.insert(site, ((2 * took).min(MAX_TIMEOUT), now));
        } else if slow.get(site).is_some_and(|(_, needed_at)| now - *needed_at > KEEP_RAISED_FOR) {
            slow.remove(site);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_grows_for_the_slow_statement_alone_and_outlasts_its_quick_runs() {
        let timeouts = AdaptiveTimeouts::default();
        let now = Instant::now();
        let quickly = Duration::from_millis(1);
        let slow = Location::caller();
        let other = Location::caller();
        for _ in 0..2 {
            timeouts.record(slow, timeouts.get(slow), now);
            timeouts.record(other, quickly, now);
            timeouts.record(slow, quickly, now);
        }
        assert_eq!((timeouts.get(slow), timeouts.get(other)), (4 * DEFAULT_TIMEOUT, DEFAULT_TIMEOUT));
        for _ in 0..20 {
            timeouts.record(slow, timeouts.get(slow), now);
        }
        assert_eq!(timeouts.get(slow), MAX_TIMEOUT);
        timeouts.record(slow, quickly, now + 2 * KEEP_RAISED_FOR);
        assert_eq!(timeouts.get(slow), DEFAULT_TIMEOUT);
    }
}
