//! Keeps one tenant from flooding a receiver, or the database that all share.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::model::names::Repository;

/// Allows `burst` calls at once, and then one every `interval`.
pub struct Throttle {
    burst: u32,
    interval: Duration,
    /// When each repository's allowance will be whole again.
    whole_at: Mutex<HashMap<Repository, Instant>>,
}

impl Throttle {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { burst, interval, whole_at: Mutex::default() }
    }

    pub fn allows(&self, repository: &Repository, now: Instant) -> bool {
        let mut all = self.whole_at.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, whole_at| *whole_at > now);
        let whole_at = all.entry(repository.clone()).or_insert(now);
        let allowed = *whole_at + self.interval <= now + self.interval * self.burst;
        if allowed {
            *whole_at += self.interval;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_call_an_interval_for_each_repository() {
        let (second, start) = (Duration::from_secs(1), Instant::now());
        let throttle = Throttle::new(3, second);
        let allowed = |name: &str, at| (0..10).filter(|_| throttle.allows(&name.parse().unwrap(), at)).count();
        assert_eq!([allowed("a", start), allowed("b", start), allowed("a", start + second)], [3, 3, 1]);
        assert_eq!(allowed("a", start + 100 * second), 3);
    }
}
