//! A leaky-bucket rate limiter. Each piece of work adds to a debt of time, which shrinks as time passes.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default)]
pub struct LeakyBucket {
    /// When the debt will be zero.
    paid_at: Option<Instant>,
}

impl LeakyBucket {
    pub fn add(&mut self, time: Duration, now: Instant) {
        self.paid_at = Some(self.paid_at.map_or(now, |at| at.max(now)) + time);
    }

    /// Returns when the debt will have fallen to `credit`, or `None` if it is no higher now.
    pub fn wait_until(&self, credit: Duration, now: Instant) -> Option<Instant> {
        self.paid_at.filter(|at| *at > now + credit).map(|at| at - credit)
    }

    pub fn is_paid(&self, now: Instant) -> bool {
        self.wait_until(Duration::ZERO, now).is_none()
    }

    /// Returns whether a call is allowed now, and counts it if so. It allows `burst` calls at once, and then one every
    /// `interval`.
    pub fn allows(&mut self, burst: u32, interval: Duration, now: Instant) -> bool {
        let is_allowed = self.wait_until(interval * (burst - 1), now).is_none();
        if is_allowed {
            self.add(interval, now);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_call_an_interval() {
        let second = Duration::from_secs(1);
        let start = Instant::now();
        let mut bucket = LeakyBucket::default();
        let mut allowed = |at| (0..10).filter(|_| bucket.allows(3, second, at)).count();
        assert_eq!([allowed(start), allowed(start + second), allowed(start + 100 * second)], [3, 1, 3]);
    }
}
