//! The wall clock, at the precision that PostgreSQL keeps.
//!
//! Workers store times and compare them with each other's, so they all go by the database's clock. That is this
//! machine's own, unless the heartbeat has found the two apart.

use std::sync::{PoisonError, RwLock};
use std::time::Instant;

use chrono::{SubsecRound, Utc};

use crate::model::skew::Skew;
use crate::model::time::{Moment, Timestamp};

static SKEW: RwLock<Skew> = RwLock::new(Skew::UNKNOWN);

/// The time by the database's clock.
pub fn now() -> Timestamp {
    moment().wall
}

/// The time by this machine's clock, for the log and for dealing with other servers.
pub fn local() -> Timestamp {
    Timestamp(Utc::now().trunc_subsecs(6))
}

/// Reads both the monotonic clock and the database's.
pub fn moment() -> Moment {
    let steady = Instant::now();
    let corrected = SKEW.read().unwrap_or_else(PoisonError::into_inner).database_time(steady);
    Moment { steady, wall: corrected.map_or_else(local, |time| Timestamp(time.0.trunc_subsecs(6))) }
}

/// Takes a reading of the database's clock, from a statement that was sent at `asked_at` and has just returned.
pub fn follow(database: Timestamp, asked_at: Instant) {
    let here = Moment { steady: Instant::now(), wall: local() };
    SKEW.write().unwrap_or_else(PoisonError::into_inner).observe(database, here, here.steady - asked_at);
}
