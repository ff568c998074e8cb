//! The types for reading and controlling subscriptions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::SubscriptionView;
use super::page::PageSize;
use crate::model::attempt::ErrorCode;
use crate::model::names::{Action, EventKey, Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::resend_selection::ResendSelection;
use crate::model::string_enum;
use crate::model::time::Timestamp;
use crate::model::waiting::Waiting;

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct SubscriptionQuery {
    pub repository: Option<Repository>,
    pub state: Option<State>,
    pub after: Option<SubscriptionId>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SummaryQuery {
    pub repository: Option<Repository>,
}

/// How many subscriptions are in each state, and those that need attention.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub active: u32,
    pub failing: u32,
    pub disabled: u32,
    pub paused: u32,
    pub detached: u32,
    /// Up to 50: the disabled, failing, detached and paused ones in that order, and then active ones that are
    /// over a minute behind or have parked events.
    pub troubled: Vec<SubscriptionView>,
}

/// An event that has failed, and is waiting for its next try.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StuckView {
    pub key: Option<EventKey>,
    pub sequence: Sequence,
    pub tries: i32,
    pub error_code: ErrorCode,
    pub reason: String,
    pub failing_since: Option<Timestamp>,
    /// Null if it is due now, or the subscription sends nothing.
    pub next_attempt_at: Option<Timestamp>,
    /// The later events that wait for it.
    #[serde(flatten)]
    pub waiting: Waiting,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    /// A stuck event or, in the `feed` order, the next event to be sent.
    pub sequence: Sequence,
}

/// Give either `after` or `since`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReplayFields {
    /// The new cursor.
    pub after: Option<Sequence>,
    /// The events that were published at this time or later are sent again.
    pub since: Option<Timestamp>,
}

/// What a replay would do.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplayCount {
    /// False if the subscription has not passed that point, so that the replay would change nothing.
    pub moves_back: bool,
    /// The cursor after the replay.
    pub cursor: Sequence,
    /// Whether an earlier replay is unfinished, so that some waiting events are sent again in any case.
    pub is_replaying: bool,
    /// The events that would wait after the replay, including those that wait now.
    #[serde(flatten)]
    pub waiting: Waiting,
}

/// Give `sequence` to resend one event, or `since` and any other filters to resend many.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResendFields {
    pub sequence: Option<Sequence>,
    /// Published at this time or later.
    pub since: Option<Timestamp>,
    /// Published before this time.
    pub until: Option<Timestamp>,
    pub key: Option<EventKey>,
    pub action: Option<Action>,
    /// From a count with the same filters. Exactly the counted events are sent, or else the call gives 409.
    #[schema(value_type = Option<String>)]
    pub selection: Option<ResendSelection>,
}

#[derive(Clone, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResendQuery {
    /// Published at this time or later.
    pub since: Timestamp,
    /// Published before this time.
    pub until: Option<Timestamp>,
    pub key: Option<EventKey>,
    pub action: Option<Action>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ResendCount {
    pub total: i64,
    /// Pass it on when you start the resend, to send these events and no others.
    #[schema(value_type = String)]
    pub selection: ResendSelection,
}

string_enum! {
    ResendState { Running = "running", Done = "done", Cancelled = "cancelled" }
}

/// A resend of many events.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResendView {
    pub state: ResendState,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub key: Option<EventKey>,
    pub action: Option<Action>,
    /// How many events were selected when the resend started.
    pub total: i64,
    pub delivered: i64,
    /// How many events it gave up on.
    pub failed: i64,
    /// The event that is waiting for a retry, if any. `reason` and `nextAttemptAt` say why and until when.
    pub failing_sequence: Option<Sequence>,
    pub reason: Option<String>,
    pub next_attempt_at: Option<Timestamp>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

impl ResendView {
    /// Explains why a finished resend tried fewer events than it had selected, if it did.
    pub fn shortfall(&self) -> Option<String> {
        let count = self.total - self.delivered - self.failed;
        (self.state == ResendState::Done && count > 0)
            .then(|| format!("It passed over {count} that had been erased, or that the filters no longer matched."))
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewSecret {
    pub secret: String,
}
