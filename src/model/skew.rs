//! How a worker tells the time by the database's clock when its own differs.

use std::time::{Duration, Instant};

use super::time::{Moment, Timestamp};

/// Clocks that are this close, apart from the time that a reading took, count as the same.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A step of the database's clock away from the worker's is followed only after this long. Following a brief one could
/// disable every failing subscription, since it would seem to have failed for longer than `disableAfter`.
const TIME_TO_SETTLE: Duration = Duration::from_secs(600);

pub struct Skew {
    has_reading: bool,
    /// A reading of the database's clock, to count on from. `None` while the worker's own clock will do.
    anchor: Option<Moment>,
    /// Since when the database's clock has not been where it was expected.
    has_stepped_since: Option<Instant>,
}

impl Skew {
    pub const UNKNOWN: Self = Self { has_reading: false, anchor: None, has_stepped_since: None };

    /// Returns `None` if the worker's own clock tells the database's time.
    pub fn database_time(&self, now: Instant) -> Option<Timestamp> {
        self.anchor.map(|anchor| anchor.wall + (now - anchor.steady))
    }

    /// `database` was read at some point during the time `took` before the worker's clocks read `here`.
    pub fn observe(&mut self, database: Timestamp, here: Moment, took: Duration) {
        let agrees_with = |time: Timestamp| time.distance_to(database) <= TOLERANCE + took;
        if agrees_with(here.wall) {
            self.anchor = None;
        } else if !self.database_time(here.steady).is_some_and(agrees_with) {
            let since = *self.has_stepped_since.get_or_insert(here.steady);
            if self.has_reading && here.steady - since < TIME_TO_SETTLE {
                return;
            }
            self.anchor = Some(Moment { steady: here.steady, wall: database });
        }
        self.has_reading = true;
        self.has_stepped_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_first_reading_counts_at_once_and_a_later_step_only_if_it_lasts() {
        let (mut skew, start) = (Skew::UNKNOWN, Moment { steady: Instant::now(), wall: Timestamp::FAR_PAST });
        let mut read = |after: Duration, ahead: Duration| {
            let here = start + after;
            skew.observe(here.wall + ahead, here, Duration::ZERO);
            skew.database_time(here.steady).map(|time| time.since(here.wall))
        };
        assert_eq!(read(Duration::ZERO, YEAR), Some(YEAR));
        assert_eq!(read(SECOND, SECOND), None);
        assert_eq!(read(2 * SECOND, YEAR), None);
        assert_eq!(read(3 * SECOND, Duration::ZERO), None);
        assert_eq!(read(TIME_TO_SETTLE + 3 * SECOND, YEAR), None);
        assert_eq!(read(2 * TIME_TO_SETTLE + 3 * SECOND, YEAR), Some(YEAR));
    }
}
