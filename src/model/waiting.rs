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
}

impl Waiting {
    pub const NONE: Self = Self::exactly(0);
    pub const UNKNOWN: Self = Self { count: 0, is_lower_bound: true };

    pub const fn exactly(count: i64) -> Self {
        Self { count, is_lower_bound: false }
    }

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// `1 event`, `at least 1,000 events`.
    pub fn events(self) -> String {
        format!("{}{}", self.qualifier(), counted(self.count, "event"))
    }

    /// `1`, `at least 1,000`.
    pub fn number(self) -> String {
        format!("{}{}", self.qualifier(), number(self.count))
    }

    fn qualifier(self) -> &'static str {
        if self.is_lower_bound { "at least " } else { "" }
    }
}

/// `1`, `at least 1000`.
impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.qualifier(), self.count)
    }
}

impl FromStr for Waiting {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = text.strip_prefix(Self::UNKNOWN.qualifier());
        Ok(Self { count: bound.unwrap_or(text).parse()?, is_lower_bound: bound.is_some() })
    }
}
