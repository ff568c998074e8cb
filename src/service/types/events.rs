//! The types for publishing, reading and finding events, and for their deliveries.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::attempts::AttemptView;
use super::page::PageSize;
use crate::model::event::{Content, Event, NewEvent};
use crate::model::names::{Action, EventKey, Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::reader::Terms;
use crate::model::string_enum;
use crate::model::time::Timestamp;

/// The response header that says how many things a call has erased.
pub const ERASED_HEADER: &str = "Hookrail-Erased";

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum NewEvents {
    One(NewEvent),
    /// Up to 1000 events, which are published atomically.
    Several(Vec<NewEvent>),
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    #[schema(example = "releases:128")]
    pub id: String,
    pub sequence: Sequence,
}

/// The event's id and sequence. For a list they are those of its last event.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Receipts {
    #[schema(value_type = String, required, example = "releases:128")]
    pub id: Option<String>,
    #[schema(value_type = Sequence, required)]
    pub sequence: Option<Sequence>,
    /// Only for a list: one receipt for each event, in order.
    #[schema(nullable = false)]
    pub items: Option<Vec<Receipt>>,
}

/// An event in a feed.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub sequence: Sequence,
    pub action: Action,
    pub artifact_id: Option<String>,
    pub detail: Option<String>,
    pub timestamp: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<EventKey>,
    #[schema(value_type = Option<Value>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    /// Left out when a feed or the parked events are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The event's content was erased, and it is never sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
}

impl From<Event> for Change {
    fn from(Event { sequence, timestamp, content, is_erased: erased }: Event) -> Self {
        let Content { action, artifact_id, detail, project, key, data } = Content::clone(&content);
        let data = data.and_then(|data| data.to_raw());
        Self { sequence, action, artifact_id, detail, timestamp, project, key, data, idempotency_key: None, erased }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub items: Vec<Change>,
    pub head: Sequence,
    /// The last item's sequence when more may follow.
    pub next: Option<Sequence>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RepositoryView {
    pub name: Repository,
    pub head: Sequence,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct SequencePage {
    pub after: Option<Sequence>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct RepositoryPage {
    pub after: Option<Repository>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

/// An event must match every filter that is given.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    pub key: Option<EventKey>,
    pub idempotency_key: Option<String>,
    pub artifact_id: Option<String>,
    pub action: Option<Action>,
    pub project: Option<String>,
    /// Published at this time or later.
    pub since: Option<Timestamp>,
    /// Published before this time.
    pub until: Option<Timestamp>,
    /// Text in the data. The letters A to Z match in either case.
    pub contains: Option<String>,
    /// The `next` of the previous page.
    pub after: Option<Sequence>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ErasureQuery {
    /// The key of the events to erase.
    #[param(value_type = EventKey, required)]
    pub key: Option<EventKey>,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct DeliveryPage {
    /// The `next` of the previous page, for more `deliveries`.
    pub after: Option<SubscriptionId>,
}

string_enum! {
    DeliveryState {
        Delivered = "delivered", Waiting = "waiting", Failing = "failing", Parked = "parked", NotSent = "not_sent",
        Unknown = "unknown",
    }
}

string_enum! {
    /// Why an event has no recorded success and is not waiting to be sent.
    NotSentCause {
        BeforeSubscription = "before_subscription", Filtered = "filtered", Discarded = "discarded", Erased = "erased",
        HistoryExpired = "history_expired",
    }
}

/// What one subscription did with an event.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub subscription: SubscriptionId,
    pub name: Option<String>,
    pub subscription_state: State,
    /// It is `delivered` only if a 2xx response is recorded, and `unknown` if retention may have removed one.
    pub state: DeliveryState,
    /// Set if the state is `not_sent` or `unknown`.
    pub cause: Option<NotSentCause>,
    /// No success is recorded, but retention may have removed one.
    pub history_expired: bool,
    /// The newest attempts, and the first success.
    pub attempts: Vec<AttemptView>,
    /// The number of recorded attempts.
    pub attempt_count: i64,
}

impl Delivery {
    /// Describes the delivery's state in a sentence or two.
    pub fn explanation(&self, terms: &Terms) -> String {
        let subscription = terms.subscription;
        let present = match (self.state, self.cause) {
            (_, Some(NotSentCause::BeforeSubscription)) => {
                &format!("It was published before the {subscription} began.")
            }
            (_, Some(NotSentCause::Filtered)) => &format!("The {subscription}'s filters do not match it."),
            (_, Some(NotSentCause::Discarded)) => {
                "It was given up: discarded after it was parked, or passed over by the filters of that time."
            }
            (_, Some(NotSentCause::Erased)) if self.attempt_count > 0 => {
                "It was erased before any success. A failed attempt may still have brought it to the receiver."
            }
            (_, Some(NotSentCause::Erased)) => "It was erased, and no attempt is on record.",
            (_, Some(NotSentCause::HistoryExpired)) => "",
            (DeliveryState::Delivered, _) => "The receiver accepted it.",
            (DeliveryState::Parked, _) => {
                &format!("The {subscription} moved past it, and keeps it until it is sent again.")
            }
            _ if !self.subscription_state.sends() => {
                &format!("It waits while the {subscription} is {}.", self.subscription_state)
            }
            (DeliveryState::Failing, _) => "It has failed, and will be tried again.",
            _ => "It waits for its turn.",
        };
        let past = "Its history has expired, so it is no longer known whether it has ever arrived.";
        format!("{present} {}", if self.history_expired { past } else { "" }).trim().into()
    }
}

/// An event, and what each subscription did with it.
#[derive(Serialize, ToSchema)]
pub struct EventDetails {
    #[schema(example = "releases:128")]
    pub id: String,
    #[serde(flatten)]
    pub event: Change,
    /// Up to 1000, ordered by subscription id.
    pub deliveries: Vec<Delivery>,
    /// Pass it as `after` for more deliveries. Null if there are no more.
    pub next: Option<String>,
}
