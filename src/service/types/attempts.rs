//! The history of attempts.

use std::fmt;
use std::str::FromStr;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::PageSize;
use crate::model::attempt::{ErrorCode, Trigger};
use crate::model::names::{Action, Sequence};
use crate::model::subscription::Format;
use crate::model::time::Timestamp;
use crate::model::{serde_as_text, words};

words! {
    AttemptOutcome { Success = "success", Failure = "failure" }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptView {
    pub id: String,
    /// 0 for a test.
    pub sequence: Sequence,
    /// Of a batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sequence: Option<Sequence>,
    /// The events of a batch, if it lacks any sequence from its first to its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequences: Option<Vec<Sequence>>,
    pub action: Action,
    /// Why it was sent, and in which format. Null if Hookrail 0.1 sent it.
    pub trigger: Option<Trigger>,
    pub format: Option<Format>,
    pub at: Timestamp,
    pub outcome: AttemptOutcome,
    pub status: Option<u16>,
    pub error_code: Option<ErrorCode>,
    pub reason: Option<String>,
    pub duration_ms: u64,
    /// The start of the answer's body; null if there was none, or no secret key to keep it with.
    /// Left out for a `read` token.
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Option<String>>,
}

impl AttemptView {
    /// `128`, `128-140` or `test`.
    pub fn events(&self) -> String {
        match self.last_sequence.filter(|last| *last != self.sequence) {
            _ if self.sequence == Sequence::ZERO => "test".into(),
            Some(last) => format!("{}-{last}", self.sequence),
            None => self.sequence.to_string(),
        }
    }

    pub fn answer(&self) -> Option<&str> {
        self.response.as_ref()?.as_deref().filter(|text| !text.is_empty())
    }
}

/// Where a page of attempts ends: the time and the id of its last.
#[derive(Clone, Copy)]
pub struct AttemptCursor(pub Timestamp, pub i64);

impl FromStr for AttemptCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(micros, id): (&str, &str)| {
            Some(Self(Timestamp(DateTime::from_timestamp_micros(micros.parse().ok()?)?), id.parse().ok()?))
        };
        text.split_once('-').and_then(read).ok_or("must be the `next` of the page before")
    }
}

impl fmt::Display for AttemptCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.0.timestamp_micros(), self.1)
    }
}

serde_as_text!(AttemptCursor);

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct AttemptQuery {
    pub outcome: Option<AttemptOutcome>,
    /// Only those that carried this event, alone or in a batch. 0 finds the tests.
    pub sequence: Option<Sequence>,
    /// Begun at this time or later.
    pub since: Option<Timestamp>,
    /// Begun before this time.
    pub until: Option<Timestamp>,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub after: Option<AttemptCursor>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}
