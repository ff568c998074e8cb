//! The types for reading and controlling subscriptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::PageSize;
use crate::model::advice::Advice;
use crate::model::attempt::ErrorCode;
use crate::model::filter::ActionPattern;
use crate::model::names::{Action, EventKey, Repository, Sequence, SubscriptionId};
use crate::model::order::Order;
use crate::model::progress::{State, WaitsFor};
use crate::model::resend_selection::ResendSelection;
use crate::model::string_enum;
use crate::model::subscription::{CertificateFields, OAuth2Fields, Rules};
use crate::model::time::Timestamp;
use crate::model::waiting::Waiting;

string_enum! {
    Source { File = "file", Api = "api" }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub repository: Repository,
    /// Masked. Null if another worker's file declares the subscription and there is no secret key.
    pub url: Option<String>,
    #[serde(flatten)]
    pub rules: Rules,
    /// The custom headers, with masked values.
    pub headers: BTreeMap<String, String>,
    /// Masked.
    pub client_certificate: Option<CertificateFields>,
    /// Null if the worker that answers cannot read the certificate.
    pub client_certificate_subject: Option<String>,
    pub client_certificate_expires_at: Option<Timestamp>,
    /// Masked.
    pub ca: Option<String>,
    /// The client secret is masked, and the token URL is masked like `url`.
    pub oauth2: Option<OAuth2Fields>,
    /// When each rotated secret stops signing, oldest secret first.
    pub old_secrets_until: Vec<Timestamp>,
    pub source: Source,
    /// The file that declares it on the worker that answers. For an admin only.
    pub file: Option<String>,
    /// Whether the repository's tenants own it: one of them created it, or it was handed over to them.
    pub tenant: bool,
    pub state: State,
    /// The subscription has processed every event up to this sequence.
    pub cursor: Sequence,
    pub head: Sequence,
    /// How many events it has yet to process, including those that the filters will not match.
    pub backlog: i64,
    #[serde(flatten)]
    pub waiting: Waiting,
    /// The first event of the backlog.
    pub next_sequence: Option<Sequence>,
    /// The first event that is stuck.
    pub failing_sequence: Option<Sequence>,
    /// How many events are stuck, each holding up the later ones of its key.
    pub stuck: i64,
    /// Why the events that are not stuck are waiting too, if they are.
    pub waits_for: Option<WaitsFor>,
    /// After a change of `order`: the previous order, until the events that were started under it are done.
    pub finishing_order: Option<Order>,
    pub oldest_waiting_at: Option<Timestamp>,
    pub parked: i64,
    /// Failed attempts since it began failing.
    pub failures: u32,
    pub error_code: Option<ErrorCode>,
    pub reason: Option<String>,
    /// What to do about the failure, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The same advice, which the console puts in its reader's terms.
    #[serde(skip)]
    pub advice_kind: Option<Advice>,
    pub failing_since: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
    /// The worker that runs it.
    pub owner: Option<String>,
    /// Only in the response to the call that sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Only in the response to a create or an edit: why nothing will be delivered, if that is already known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Only in the response to a call that sets `actions`: the patterns that match nothing in the catalogue or among
    /// the feed's newest events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_actions: Vec<ActionPattern>,
}

impl SubscriptionView {
    /// Whether the order that currently applies lets events overtake each other.
    pub fn is_parallel(&self) -> bool {
        self.finishing_order.unwrap_or(self.rules.pace.order) != Order::Feed
    }
}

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
