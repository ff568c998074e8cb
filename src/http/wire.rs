//! The API's JSON. The OpenAPI document is made from these types, and the command line and the
//! console use them too. Bodies are read by `model`, whose errors never repeat a value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::error::Code;
use crate::model::attempt::ErrorCode;
use crate::model::event::{Content, Data, Draft, Event};
use crate::model::fields::Invalid;
use crate::model::filter::ActionPattern;
use crate::model::names::{Action, EventKey, Repository, Sequence, SubscriptionId};
use crate::model::order::{Order, RateLimit};
use crate::model::progress::{State, WaitsFor};
use crate::model::subscription::{Format, Rules};
use crate::model::time::{Period, Timestamp};
use crate::model::token::Role;
use crate::model::words;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub code: Code,
    pub message: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// Takes one item more than `limit`, if there is one.
    pub fn page(mut items: Vec<T>, limit: usize, place: impl Fn(&T) -> String) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(place), items }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEvent {
    action: Action,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    artifact_id: Option<String>,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<String>,
    /// What the event is about, such as an order's id. A subscription with the order `key` keeps the
    /// events of each key in order.
    #[schema(value_type = Option<String>, max_length = 256, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<EventKey>,
    /// Any JSON, up to 1 MiB and 128 levels deep. It is delivered byte for byte.
    #[schema(value_type = Option<Value>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data>,
    /// Makes one event in the repository, however often it is published.
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<String>,
}

impl From<Draft> for NewEvent {
    fn from(Draft { content, idempotency_key }: Draft) -> Self {
        let Content { action, artifact_id, detail, project, key, data } = content;
        Self { action, artifact_id, detail, project, key, data, idempotency_key }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum NewEvents {
    One(NewEvent),
    /// Up to 1000, published all or not at all.
    Several(Vec<NewEvent>),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    #[schema(example = "releases:128")]
    pub id: String,
    pub sequence: Sequence,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Receipts {
    One(Receipt),
    Several { items: Vec<Receipt> },
}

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
}

impl From<Event> for Change {
    fn from(Event { sequence, timestamp, content }: Event) -> Self {
        let Content { action, artifact_id, detail, project, key, data } = content;
        let data = data.and_then(|data| RawValue::from_string(data.as_str().to_owned()).ok());
        Self { sequence, action, artifact_id, detail, timestamp, project, key, data }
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

words! {
    Source { File = "file", Api = "api" }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub repository: Repository,
    /// Masked. Null for an entry of another worker's file, where there is no secret key.
    pub url: Option<String>,
    #[serde(flatten)]
    pub rules: Rules,
    /// Their values are masked.
    pub headers: BTreeMap<String, String>,
    pub source: Source,
    /// The file that declares it on the worker that answers. For an admin only.
    pub file: Option<String>,
    /// Whether a tenant made it.
    pub tenant: bool,
    pub state: State,
    /// It is done with every event up to here.
    pub cursor: Sequence,
    pub head: Sequence,
    /// How many events it is not done with, whether or not the filters will want them.
    pub backlog: i64,
    /// The first of them.
    pub next_sequence: Option<Sequence>,
    /// The first event that is stuck.
    pub failing_sequence: Option<Sequence>,
    /// How many events are stuck, each holding up the later ones of its key.
    pub stuck: i64,
    /// Set while the events that are not stuck wait too.
    pub waits_for: Option<WaitsFor>,
    /// After a change of `order`: the earlier order, until the events that were begun under it are done.
    pub finishing_order: Option<Order>,
    pub oldest_waiting_at: Option<Timestamp>,
    pub parked: i64,
    /// Failed attempts since it began failing.
    pub failures: u32,
    pub error_code: Option<ErrorCode>,
    pub reason: Option<String>,
    pub failing_since: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
    /// The worker that runs it.
    pub owner: Option<String>,
    /// Only in the answer that sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

impl SubscriptionView {
    /// Whether the order in force lets events overtake each other.
    pub fn is_parallel(&self) -> bool {
        self.finishing_order.unwrap_or(self.rules.pace.order) != Order::Feed
    }
}

/// Left out, a field stays as it is. Null clears it.
type Edit<T> = Option<Option<T>>;

#[derive(Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryFields {
    #[schema(value_type = Option<Period>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<String>,
    #[schema(value_type = Option<Period>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<String>,
    #[schema(value_type = Option<u32>, maximum = 1000000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Edit<u32>,
}

/// A new subscription needs `url`, and `repository` unless the token has one. In an edit, a field
/// that is left out stays as it is, null clears it, and a mask means unchanged.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubscriptionFields {
    #[schema(value_type = Option<SubscriptionId>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[schema(value_type = Option<Repository>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    #[schema(max_length = 2048, pattern = r"^https?://[^\s#]+$", example = "https://example.com/hooks")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Made when absent. The `standard` format needs `whsec_<base64>`.
    #[schema(min_length = 16, max_length = 4096)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[schema(value_type = Option<String>, max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Edit<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    #[schema(value_type = Option<Vec<ActionPattern>>, min_items = 1, max_items = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Edit<Vec<String>>,
    #[schema(value_type = Option<Vec<String>>, min_items = 1, max_items = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projects: Edit<Vec<String>>,
    #[schema(value_type = Option<RetryFields>)]
    pub retry: RetryFields,
    #[schema(value_type = Option<Period>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_after: Edit<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    #[schema(value_type = Option<u32>, minimum = 2, maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Edit<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// For the orders `key` and `none`: 16 when absent, and at most 64 for a tenant.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Edit<u32>,
    /// The most requests a second, evenly spaced.
    #[schema(value_type = Option<f64>, exclusive_minimum = 0, maximum = 1000000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Edit<RateLimit>,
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
    /// How many later events wait for it, whether or not the filters will want them.
    pub waiting: i64,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    /// Of a stuck event, or in the `feed` order of the one that is next in line.
    pub sequence: Sequence,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// The new cursor.
    pub after: Sequence,
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotationFields {
    /// Made when absent.
    #[schema(min_length = 16, max_length = 4096)]
    pub secret: Option<String>,
    /// How long the old secret signs too: 24h when absent.
    #[schema(value_type = Option<Period>)]
    pub overlap: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewSecret {
    pub secret: String,
}

words! {
    Verdict { Success = "success", Failure = "failure" }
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
    pub action: Action,
    pub at: Timestamp,
    pub outcome: Verdict,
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

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenFields {
    #[schema(min_length = 1, max_length = 200, pattern = r"^[^\x00]*$")]
    pub name: String,
    pub role: Role,
    /// Never for `admin`, always for `manage`.
    #[schema(value_type = Option<Repository>)]
    pub repository: Option<String>,
    #[schema(value_type = Option<Period>)]
    pub expires_in: Option<String>,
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

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types are plain data")
}

/// A filter as people type it. With no entry there is no filter.
pub fn list<'a>(entries: impl IntoIterator<Item = &'a str>) -> Option<Vec<String>> {
    let entries = entries.into_iter().map(str::trim).filter(|entry| !entry.is_empty());
    Some(Vec::from_iter(entries.map(String::from))).filter(|list| !list.is_empty())
}

/// Lines of `Name: value`.
pub fn headers<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<BTreeMap<String, String>, Invalid> {
    let mut headers = BTreeMap::new();
    for line in lines.into_iter().filter(|line| !line.trim().is_empty()) {
        let (name, value) =
            line.split_once(':').ok_or_else(|| Invalid::new("headers", "must each look like Name: value"))?;
        if headers.insert(name.trim().to_owned(), value.trim().to_owned()).is_some() {
            return Err(Invalid::new("headers", "must not have a name twice"));
        }
    }
    Ok(headers)
}
