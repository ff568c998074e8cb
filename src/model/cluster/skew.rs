//! How a worker tells the time by the database's clock when its own differs.

use std::time::{Duration, Instant};

use crate::model::time::{Moment, Timestamp};

/// Clocks that are this close, apart from the time that a reading took, count as the same.
const TOLERANCE: Duration = Duration::from_secs(2);
/// A step of the database's clock away from the worker's is followed only after this long. Following a brief one could
/// disable every failing subscription, since it would seem to have failed for longer than `disableAfter`.
const TIME_TO_SETTLE: Duration = Duration::from_secs(600);
/// Clocks that are further apart are reported. Receivers commonly refuse a signature whose time is 5 minutes off.
pub const MAX_SKEW: Duration = Duration::from_secs(60);
/// Retention takes a clock that has leapt ahead by more than this for a wrong one, by which everything would seem old.
const MAX_LEAP: Duration = Duration::from_secs(3600);

pub struct Skew {
    /// A reading of the database's clock, to count on from. So a step of the worker's own clock changes nothing.
    anchor: Option<Moment>,
    /// Since when the database's clock has not been where it was expected.
    has_stepped_since: Option<Instant>,
    /// When it was last further ahead of that than [`MAX_LEAP`].
    leapt_at: Option<Instant>,
}

impl Skew {
    pub const UNKNOWN: Self = Self { anchor: None, has_stepped_since: None, leapt_at: None };

    /// Returns `None` before the first reading.
    pub fn database_time(&self, now: Instant) -> Option<Timestamp> {
        self.anchor.map(|anchor| anchor.wall + (now - anchor.steady))
    }

    /// `database` was read at some point during the time `took` before the worker's clocks read `here`.
    pub fn observe(&mut self, database: Timestamp, here: Moment, took: Duration) {
        let agrees_with = |time: Timestamp| time.distance_to(database) <= TOLERANCE + took;
        let expected = self.database_time(here.steady);
        if expected.is_some_and(|expected| database.since(expected) > MAX_LEAP) {
            self.leapt_at = Some(here.steady);
        }
        if agrees_with(here.wall) {
            self.anchor = Some(here);
        } else if !expected.is_some_and(agrees_with) {
            let since = *self.has_stepped_since.get_or_insert(here.steady);
            if expected.is_some() && here.steady - since < TIME_TO_SETTLE {
                return;
            }
            self.anchor = Some(Moment { steady: here.steady, wall: database });
        }
        self.has_stepped_since = None;
    }

    /// Whether things may be deleted for their age, when the database's clock reads `database` and the worker's `here`.
    pub fn may_delete_at(&self, database: Timestamp, here: Moment) -> bool {
        let expected = self.database_time(here.steady).map_or(here.wall, |time| time.min(here.wall));
        database.since(expected) <= MAX_LEAP && self.leapt_at.is_none_or(|at| here.steady - at >= TIME_TO_SETTLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_first_reading_counts_at_once_and_a_later_step_only_if_it_lasts() {
        let mut skew = Skew::UNKNOWN;
        let start = Moment { steady: Instant::now(), wall: Timestamp::FAR_PAST };
        let mut read = |after: Duration, ahead: Duration| {
            let here = start + after;
            skew.observe(here.wall + ahead, here, Duration::ZERO);
            skew.database_time(here.steady).map(|time| time.since(here.wall))
        };
        assert_eq!(read(Duration::ZERO, YEAR), Some(YEAR));
        assert_eq!(read(SECOND, SECOND), Some(Duration::ZERO));
        assert_eq!(read(2 * SECOND, YEAR), Some(Duration::ZERO));
        assert_eq!(read(3 * SECOND, Duration::ZERO), Some(Duration::ZERO));
        assert_eq!(read(TIME_TO_SETTLE + 3 * SECOND, YEAR), Some(Duration::ZERO));
        assert_eq!(read(2 * TIME_TO_SETTLE + 3 * SECOND, YEAR), Some(YEAR));
    }

    #[test]
    fn a_step_of_the_worker_s_own_clock_changes_nothing() {
        let mut skew = Skew::UNKNOWN;
        let start = Moment { steady: Instant::now(), wall: Timestamp::FAR_PAST };
        skew.observe(start.wall, start, Duration::ZERO);
        let then = start + SECOND;
        let stepped = Moment { wall: then.wall + YEAR, ..then };
        skew.observe(then.wall, stepped, Duration::ZERO);
        assert_eq!(skew.database_time(then.steady), Some(then.wall));
        assert!(skew.may_delete_at(then.wall, stepped));
    }

    #[test]
    fn nothing_is_deleted_just_after_both_clocks_have_leapt_ahead() {
        let mut skew = Skew::UNKNOWN;
        let start = Moment { steady: Instant::now(), wall: Timestamp::FAR_PAST };
        skew.observe(start.wall, start, Duration::ZERO);
        let leapt = Moment { wall: start.wall + YEAR, ..start } + SECOND;
        assert!(!skew.may_delete_at(leapt.wall, leapt));
        skew.observe(leapt.wall, leapt, Duration::ZERO);
        let may_delete = |here: Moment| skew.may_delete_at(here.wall, here);
        assert_eq!([may_delete(leapt + SECOND), may_delete(leapt + TIME_TO_SETTLE)], [false, true]);
    }
}
