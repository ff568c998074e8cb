//! The wall clock, at the precision that PostgreSQL keeps.

use chrono::{SubsecRound, Utc};

use crate::model::time::{Moment, Timestamp};

pub fn now() -> Timestamp {
    Timestamp(Utc::now().trunc_subsecs(6))
}

/// Reads both the monotonic clock and the wall clock.
pub fn moment() -> Moment {
    Moment { steady: std::time::Instant::now(), wall: now() }
}
