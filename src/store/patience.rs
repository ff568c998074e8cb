//! How long a statement may take before it is given up.
//!
//! A server that has died looks the same as a statement that is slow. So patience starts short, and
//! grows for the statements that need it: each by itself, since quick ones say nothing about the others.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Far more than most statements take, and short enough to get over a failover quickly.
pub const USUAL: Duration = Duration::from_secs(5);
pub const LONGEST: Duration = Duration::from_secs(600);
/// A statement keeps its longer patience for this long after it last needed it. The same statement may be
/// quick for one repository and slow for the next.
const MEMORY: Duration = Duration::from_secs(60);

/// The place in our code that runs a statement.
pub type Site = &'static Location<'static>;

/// The statements that were slow: their patience, and when they last needed it.
#[derive(Default)]
pub struct Patience(Mutex<HashMap<Site, (Duration, Instant)>>);

impl Patience {
    pub fn with(&self, site: Site) -> Duration {
        let slow = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slow.get(site).map_or(USUAL, |(patience, _)| *patience)
    }

    /// Takes in a statement that ended or was given up at `now`.
    pub fn note(&self, site: Site, took: Duration, now: Instant) {
        let mut slow = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if took >= USUAL {
            slow.insert(site, ((2 * took).min(LONGEST), now));
        } else if slow.get(site).is_some_and(|(_, needed_at)| now - *needed_at > MEMORY) {
            slow.remove(site);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_grows_for_the_slow_statement_alone_and_outlasts_its_quick_runs() {
        let (patience, now, quickly) = (Patience::default(), Instant::now(), Duration::from_millis(1));
        let slow = Location::caller();
        let other = Location::caller();
        for _ in 0..2 {
            patience.note(slow, patience.with(slow), now);
            patience.note(other, quickly, now);
            patience.note(slow, quickly, now);
        }
        assert_eq!((patience.with(slow), patience.with(other)), (4 * USUAL, USUAL));
        (0..20).for_each(|_| patience.note(slow, patience.with(slow), now));
        assert_eq!(patience.with(slow), LONGEST);
        patience.note(slow, quickly, now + 2 * MEMORY);
        assert_eq!(patience.with(slow), USUAL);
    }
}
