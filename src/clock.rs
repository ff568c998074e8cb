//! The wall clock, at the precision that PostgreSQL keeps.
//!
//! Workers store times and compare them with each other's, so they all go by the database's clock. The heartbeat
//! reads it. Before that, and in a command, this machine's own clock stands in for it.

use std::sync::{PoisonError, RwLock};
use std::time::Instant;

use chrono::{SubsecRound, Utc};

use crate::model::cluster::skew::{MAX_SKEW, Skew};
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
    let here = local_moment();
    SKEW.write().unwrap_or_else(PoisonError::into_inner).observe(database, here, here.steady - asked_at);
}

/// Whether this fresh reading of the database's clock can be trusted with deleting what is old.
pub fn may_delete_at(database: Timestamp) -> bool {
    SKEW.read().unwrap_or_else(PoisonError::into_inner).may_delete_at(database, local_moment())
}

/// Gives both times if this fresh reading of the database's clock is far from this machine's.
pub fn describe_skew(database: Timestamp) -> Option<String> {
    let local = local();
    (local.distance_to(database) > MAX_SKEW).then(|| format!("it is {database} in the database, and {local} here"))
}

fn local_moment() -> Moment {
    Moment { steady: Instant::now(), wall: local() }
}
