//! Limits what a tenant's subscription writes to disk. A tenant chooses its receiver and its retry policy, and could
//! otherwise fail and park events as fast as the worker can send them.

use std::time::{Duration, Instant};

use crate::model::leaky_bucket::LeakyBucket;
use crate::model::progress::MAX_PARKED_OF_TENANT;

/// After the bursts below, a tenant's subscription may have one failure in each such interval.
const FAILURE_COST: Duration = Duration::from_millis(100);
/// Retries are held back before first attempts are, so that stuck keys never use up what healthy keys need.
const FAILURES_BEFORE_RETRIES_WAIT: u32 = 500;
const FAILURES_BEFORE_ALL_WAIT: u32 = 600;

#[derive(Default)]
pub struct TenantLimits {
    /// How many events are parked, or `None` if the subscription is not a tenant's and has no limits.
    pub parked: Option<u32>,
    failures: LeakyBucket,
}

impl TenantLimits {
    pub fn of(parked: Option<u32>) -> Self {
        Self { parked, failures: LeakyBucket::default() }
    }

    pub fn note_failure(&mut self, now: Instant) {
        if self.parked.is_some() {
            self.failures.add(FAILURE_COST, now);
        }
    }

    pub fn retries_wait_until(&self, now: Instant) -> Option<Instant> {
        self.failures.wait_until(FAILURE_COST * FAILURES_BEFORE_RETRIES_WAIT, now)
    }

    pub fn all_wait_until(&self, now: Instant) -> Option<Instant> {
        self.failures.wait_until(FAILURE_COST * FAILURES_BEFORE_ALL_WAIT, now)
    }

    /// Counts one more parked event and returns true, unless the limit has been reached.
    pub fn try_park(&mut self) -> bool {
        match &mut self.parked {
            Some(parked) if *parked >= MAX_PARKED_OF_TENANT => return false,
            Some(parked) => *parked += 1,
            None => {}
        }
        true
    }
}
