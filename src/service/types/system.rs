//! Tokens, and the use of the disk.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::PageSize;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::serde_as_text;
use crate::model::time::{Period, Timestamp};
use crate::model::token::Role;

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TokenQuery {
    /// A part of the id, the name, the role or the repository.
    pub contains: Option<String>,
    #[param(value_type = Option<String>)]
    pub after: Option<TokenCursor>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

/// When a token was made, and its id.
pub struct TokenCursor(pub Timestamp, pub String);

impl FromStr for TokenCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('_').and_then(|(at, id)| Some(Self(at.parse().ok()?, id.into())));
        parts.ok_or("must be the next of an earlier page")
    }
}

impl fmt::Display for TokenCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.0, self.1)
    }
}

serde_as_text!(TokenCursor);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub repository: Option<Repository>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether it is the one that made this call.
    pub own: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewToken {
    pub id: String,
    /// Shown only here.
    pub token: String,
    /// Opens the console once, within 15 minutes.
    pub sign_in_url: String,
}

/// Sizes are in bytes, with indexes and the room that deleted rows have left.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageView {
    pub events_bytes: i64,
    pub history_bytes: i64,
    pub parked_bytes: i64,
    /// Null if events are kept for ever.
    pub event_retention: Option<Period>,
    pub attempt_retention: Period,
    /// Up to ten subscriptions that keep events past their retention, the one with the oldest first.
    pub held_back_by: Vec<RetentionHolder>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RetentionHolder {
    pub subscription: SubscriptionId,
    pub repository: Repository,
    pub state: State,
    /// The first event that is kept for it, and when that was published.
    pub sequence: Sequence,
    pub timestamp: Timestamp,
}
