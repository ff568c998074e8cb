//! Finds the workers whose lease has run out, by how long their heartbeat has stood still on the observer's monotonic
//! clock. The database's clock may step: back, which would keep a dead worker's leases, or ahead, which would end a
//! live one's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::lease_assignment::WorkerId;
use crate::model::time::Timestamp;

/// A worker that sends no heartbeat for this long loses its subscriptions.
pub const LEASE: Duration = Duration::from_secs(15);
/// After an outage of the database every lease looks expired. Workers get this long to renew theirs.
pub const GRACE: Duration = Duration::from_secs(3);

/// A worker, and the time of its last heartbeat.
pub type LastHeartbeat = (WorkerId, Timestamp);

#[derive(Default)]
pub struct SilenceWatch {
    /// Each worker's last heartbeat, and when its lease runs out unless there is another.
    expiries: HashMap<WorkerId, (Timestamp, Instant)>,
    looked_at: Option<Instant>,
    /// Since when the observer has been able to look without a break.
    connected_since: Option<Instant>,
}

impl SilenceWatch {
    /// Takes the heartbeats that the database had at its time `database_time`, and returns those that have expired.
    pub fn look(&mut self, heartbeats: &[LastHeartbeat], database_time: Timestamp, now: Instant) -> Vec<LastHeartbeat> {
        // A heartbeat that was not there at the last look is no older than that look, whatever the database says.
        let since_last_look = self.looked_at.map_or(Duration::MAX, |at| now - at);
        self.looked_at = Some(now);
        if since_last_look > GRACE {
            self.connected_since = Some(now);
        }
        let earlier = std::mem::take(&mut self.expiries);
        for &(worker, at) in heartbeats {
            let unchanged = earlier.get(&worker).copied().filter(|(known, _)| *known == at);
            let age = database_time.since(at).min(since_last_look);
            self.expiries.insert(worker, unchanged.unwrap_or((at, now + LEASE.saturating_sub(age).max(GRACE))));
        }
        if self.connected_since.is_some_and(|since| now - since < GRACE) {
            return Vec::new();
        }
        self.expiries.iter().filter(|(_, (_, end))| *end <= now).map(|(worker, (at, _))| (*worker, *at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks once a second at a worker whose last heartbeat is at the second 10. From the second 12 on, the database's
    /// clock is off by `step` seconds. Returns the second at which the lease is found expired.
    fn expiry(first_look: u64, step: i64) -> Option<u64> {
        let mut watch = SilenceWatch::default();
        let start = Instant::now();
        let seconds = Duration::from_secs;
        let time = |second: u64, step| Timestamp::FAR_PAST + seconds((100_000 + second).saturating_add_signed(step));
        (first_look..100).find(|&second| {
            let heartbeat = (WorkerId(1), time(second.min(10), 0));
            let database_time = time(second, if second >= 12 { step } else { 0 });
            !watch.look(&[heartbeat], database_time, start + seconds(second)).is_empty()
        })
    }

    #[test]
    fn a_lease_lasts_as_long_whatever_the_database_s_clock_does() {
        assert_eq!([0, -3600, 3600].map(|step| expiry(0, step)), [Some(25); 3]);
    }

    #[test]
    fn a_new_observer_goes_by_the_stored_age_after_a_grace() {
        assert_eq!([expiry(15, 0), expiry(50, 0), expiry(50, -3600)], [Some(25), Some(53), Some(65)]);
    }
}
