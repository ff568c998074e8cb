//! What a tenant's subscription may write to disk. A tenant chooses its receiver and its retries, and could
//! otherwise fail and park events as fast as the worker can send them.

use std::time::{Duration, Instant};

use crate::model::debt::Debt;
use crate::model::progress::MAX_PARKED_OF_TENANT;

const FAILURE_COST: Duration = Duration::from_millis(100);
/// Retries wait first, so that stuck keys never use up what the others need.
const FAILURES_BEFORE_RETRIES_WAIT: u32 = 500;
const FAILURES_BEFORE_ALL_WAIT: u32 = 600;

#[derive(Default)]
pub struct TenantLimits {
    /// How many events are parked. `None` if the subscription is no tenant's.
    pub parked: Option<u32>,
    failures: Debt,
}

impl TenantLimits {
    pub fn of(parked: Option<u32>) -> Self {
        Self { parked, failures: Debt::default() }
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

    /// Counts one more parked event, and returns whether there was room for it.
    pub fn try_park(&mut self) -> bool {
        let has_room = self.parked.is_none_or(|parked| parked < MAX_PARKED_OF_TENANT);
        self.parked = self.parked.map(|parked| parked + u32::from(has_room));
        has_room
    }
}
