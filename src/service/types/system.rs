//! Tokens, and the use of the disk.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::PageSize;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::time::{Period, Timestamp};
use crate::model::token::Role;

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct TokenPage {
    pub after: Option<String>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub repository: Option<Repository>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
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
