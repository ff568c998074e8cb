//! The types for the report on disk usage.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::time::{Period, Timestamp};

/// Sizes are in bytes, and include indexes and the space left by deleted rows.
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
    /// The first event that is kept for the subscription. `timestamp` is when it was published.
    pub sequence: Sequence,
    pub timestamp: Timestamp,
}
