//! The number of events that will really be sent, as opposed to the backlog, which counts them before the filters.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::reader::{counted, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    /// How many events wait to be sent. Erased events, and those that the filters do not match, are left out.
    #[serde(rename = "waiting")]
    pub count: i64,
    /// Whether the count stopped early, so that more events may wait.
    #[serde(rename = "waitingIsLowerBound")]
    pub is_lower_bound: bool,
    /// No more events than this wait. It equals `waiting`, unless the count stopped early.
    #[serde(rename = "waitingAtMost")]
    pub at_most: i64,
}

const AT_LEAST: &str = "at least ";
const UP_TO: &str = "up to ";

impl Waiting {
    pub const NONE: Self = Self::exactly(0);

    pub const fn exactly(count: i64) -> Self {
        Self { count, is_lower_bound: false, at_most: count }
    }

    /// A count that stopped at `count`, among `at_most` events.
    pub fn between(count: i64, at_most: i64) -> Self {
        Self { count, is_lower_bound: true, at_most: at_most.max(count) }
    }

    pub fn is_none(self) -> bool {
        self.at_most == 0
    }

    /// `1 event`, `up to 1,000 events`, `at least 6, up to 1,000 events`.
    pub fn events(self) -> String {
        self.qualifier(number) + &counted(self.at_most, "event")
    }

    /// `1`, `up to 1,000`, `at least 6, up to 1,000`.
    pub fn number(self) -> String {
        self.qualifier(number) + &number(self.at_most)
    }

    /// Returns the words before the upper bound.
    fn qualifier(self, show: impl Fn(i64) -> String) -> String {
        match self.count {
            count if count == self.at_most => String::new(),
            0 => UP_TO.into(),
            count => format!("{AT_LEAST}{}, {UP_TO}", show(count)),
        }
    }
}

/// `1`, `up to 1000`, `at least 6, up to 1000`.
impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.qualifier(|count| count.to_string()), self.at_most)
    }
}

impl FromStr for Waiting {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((lower, upper)) = text.split_once(UP_TO) else { return text.parse().map(Self::exactly) };
        let count = lower.strip_prefix(AT_LEAST).map_or(Ok(0), |count| count.trim_end_matches(", ").parse())?;
        Ok(Self::between(count, upper.parse()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_reads_with_both_bounds_and_survives_a_link() {
        for (waiting, words) in [
            (Waiting::exactly(1), "1 event"),
            (Waiting::between(0, 10_103), "up to 10,103 events"),
            (Waiting::between(6, 10_103), "at least 6, up to 10,103 events"),
        ] {
            assert_eq!(waiting.events(), words);
            assert_eq!(waiting.to_string().parse(), Ok(waiting));
        }
        assert_eq!(Waiting::between(10_000, 10_000).number(), "10,000");
    }
}
