//! The types for listing delivery attempts.

use std::fmt;
use std::str::FromStr;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::{IntoParams, ToSchema};

use super::page::{BAD_CURSOR, PageSize};
use crate::model::attempt::{ErrorCode, Trigger};
use crate::model::names::{Action, Sequence};
use crate::model::string_enum;
use crate::model::subscription::Format;
use crate::model::time::Timestamp;

string_enum! {
    AttemptOutcome { Success = "success", Failure = "failure" }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptView {
    pub id: String,
    /// 0 for a test.
    pub sequence: Sequence,
    /// The last event of a batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sequence: Option<Sequence>,
    /// The events of a batch, if their sequences are not consecutive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequences: Option<Vec<Sequence>>,
    pub action: Action,
    /// Why the request was sent. This and `format` are null if Hookrail 0.1 sent it.
    pub trigger: Option<Trigger>,
    pub format: Option<Format>,
    pub at: Timestamp,
    pub outcome: AttemptOutcome,
    pub status: Option<u16>,
    pub error_code: Option<ErrorCode>,
    pub reason: Option<String>,
    /// What to do about the failure. Only in the response to the call that made the attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    pub duration_ms: u64,
    /// The start of the response body. Null if there was no response, or no secret key to encrypt it with. Left out for
    /// a `read` token.
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Option<String>>,
}

impl AttemptView {
    /// Names the attempt's events: `128`, `128-140` or `test`.
    pub fn events(&self) -> String {
        match self.last_sequence.filter(|last| *last != self.sequence) {
            _ if self.sequence == Sequence::ZERO => "test".into(),
            Some(last) => format!("{}-{last}", self.sequence),
            None => self.sequence.to_string(),
        }
    }

    /// The response body, if it is available and not empty.
    pub fn response_body(&self) -> Option<&str> {
        self.response.as_ref()?.as_deref().filter(|text| !text.is_empty())
    }
}

/// The position after a page of attempts: the time and id of its last attempt.
#[derive(Clone, Copy, SerializeDisplay, DeserializeFromStr)]
pub struct AttemptCursor(pub Timestamp, pub i64);

impl FromStr for AttemptCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(micros, id): (&str, &str)| {
            Some(Self(Timestamp(DateTime::from_timestamp_micros(micros.parse().ok()?)?), id.parse().ok()?))
        };
        text.split_once('-').and_then(read).ok_or(BAD_CURSOR)
    }
}

impl fmt::Display for AttemptCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.0.timestamp_micros(), self.1)
    }
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct AttemptQuery {
    pub outcome: Option<AttemptOutcome>,
    /// Only attempts that carried this event, alone or in a batch. 0 finds the tests.
    pub sequence: Option<Sequence>,
    /// Started at this time or later.
    pub since: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    /// The `next` of the previous page.
    #[param(value_type = Option<String>)]
    pub after: Option<AttemptCursor>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}
