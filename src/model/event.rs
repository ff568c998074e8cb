//! Events. Their `data` is text from end to end, so that it arrives byte for byte.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::input::{self, Invalid, refuse_nul};
use super::json::depth;
use super::names::{Action, EventKey, Sequence};
use super::shares::{Account, Claim};
use super::time::Timestamp;

pub const MAX_DATA_BYTES: usize = 1 << 20;
pub const MAX_DATA_DEPTH: usize = 128;
pub const MAX_FIELD_BYTES: usize = 2048;
pub const MAX_KEY_BYTES: usize = 256;
pub const MAX_REQUEST_EVENTS: usize = 1000;
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// Valid JSON, exactly as its publisher wrote it. Clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data(Bytes);

impl Data {
    /// For text that was checked before it was stored.
    pub fn stored(json: String) -> Self {
        Self(json.into())
    }

    pub(super) fn check(field: &str, json: Box<RawValue>) -> Result<Self, Invalid> {
        let json = String::from(Box::<str>::from(json));
        if json.len() > MAX_DATA_BYTES {
            return Err(Invalid::too_large(field, "is over the limit of 1 MiB"));
        }
        if depth(&json) > MAX_DATA_DEPTH {
            return Err(Invalid::new(
                field,
                format_args!("is nested deeper than the limit of {MAX_DATA_DEPTH} levels"),
            ));
        }
        Ok(Self(json.into()))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("data is only ever made from a string")
    }

    pub fn to_raw(&self) -> Option<Box<RawValue>> {
        RawValue::from_string(self.as_str().to_owned()).ok()
    }
}

/// What a publisher says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub action: Action,
    pub artifact_id: Option<String>,
    pub detail: Option<String>,
    pub project: Option<String>,
    pub key: Option<EventKey>,
    pub data: Option<Data>,
}

impl Content {
    /// With no field but the action.
    pub fn of(action: Action) -> Self {
        Self { action, artifact_id: None, detail: None, project: None, key: None, data: None }
    }

    /// About the memory that it takes, and at least its size in any request but a chat message.
    pub fn weight(&self) -> usize {
        /// A control character takes six bytes in JSON.
        const ESCAPED: usize = 6;
        const FIELD_NAMES_AND_IDS: usize = 233;
        let texts = [&self.artifact_id, &self.detail, &self.project];
        let key_bytes = self.key.as_ref().map_or(0, |key| key.as_str().len());
        let text_bytes = texts.into_iter().flatten().map(String::len).sum::<usize>() + key_bytes;
        let data_bytes = self.data.as_ref().map_or(0, |data| data.0.len());
        FIELD_NAMES_AND_IDS + self.action.as_str().len() + text_bytes * ESCAPED + data_bytes
    }
}

/// Content that is in memory once, however many subscriptions hold its event.
#[derive(Clone, Debug)]
pub struct SharedContent(Arc<(Content, OnceLock<Claim>)>);

/// Counts each event's content against `account`, once and until its last holder has dropped it.
pub fn charge(events: &[Event], account: &Account) {
    for Event { content, .. } in events {
        content.0.1.get_or_init(|| account.claim(content.weight()));
    }
}

impl From<Content> for SharedContent {
    fn from(content: Content) -> Self {
        Self(Arc::new((content, OnceLock::new())))
    }
}

impl Deref for SharedContent {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.0.0
    }
}

impl PartialEq for SharedContent {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for SharedContent {}

/// An event that has no sequence yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    pub content: SharedContent,
    pub idempotency_key: Option<String>,
}

/// An event as a publisher writes it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEvent {
    pub action: Action,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    pub artifact_id: Option<String>,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    pub detail: Option<String>,
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    pub project: Option<String>,
    /// What the event is about, such as an order's id. A subscription with the order `key` keeps the
    /// events of each key in order.
    #[schema(max_length = 256, pattern = r"^[^\x00]*$")]
    pub key: Option<String>,
    /// Any JSON, up to 1 MiB and 128 levels deep. It is delivered byte for byte.
    #[schema(value_type = Option<Value>)]
    pub data: Option<Box<RawValue>>,
    /// Makes one event in the repository, however often it is published.
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    pub idempotency_key: Option<String>,
}

impl TryFrom<NewEvent> for Draft {
    type Error = Invalid;

    fn try_from(event: NewEvent) -> Result<Self, Invalid> {
        let checked = |field, given: Option<String>, limit| match given.as_deref() {
            Some(text) if text.len() > limit => {
                Err(Invalid::too_large(field, format_args!("is over the limit of {limit} bytes")))
            }
            text => refuse_nul(field, text.unwrap_or_default()).map(|()| given),
        };
        Ok(Self {
            content: Content {
                action: event.action,
                artifact_id: checked("artifactId", event.artifact_id, MAX_FIELD_BYTES)?,
                detail: checked("detail", event.detail, MAX_FIELD_BYTES)?,
                project: checked("project", event.project, MAX_FIELD_BYTES)?,
                key: checked("key", event.key, MAX_KEY_BYTES)?.and_then(|key| key.parse().ok()),
                data: event.data.map(|json| Data::check("data", json)).transpose()?,
            }
            .into(),
            // An empty key is what an unset variable becomes. Taken as a key, it would drop all events but the first.
            idempotency_key: checked("idempotencyKey", event.idempotency_key, MAX_FIELD_BYTES)?
                .filter(|key| !key.is_empty()),
        })
    }
}

/// One event or a list of them, as the body of a publish.
pub struct Publication {
    pub drafts: Vec<Draft>,
    pub is_list: bool,
}

impl Publication {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let draft = |text| Draft::try_from(input::parse::<NewEvent>(text)?);
        if !text.trim_start().starts_with('[') {
            return Ok(Self { drafts: vec![draft(text)?], is_list: false });
        }
        // A list of these takes no memory, however long it is.
        let count = serde_json::from_str::<Vec<IgnoredAny>>(text).map(|items| items.len());
        if count.or_else(|_| input::raw(text).map(|_| 0))? > MAX_REQUEST_EVENTS {
            let problem = format_args!("the request is over the limit of {MAX_REQUEST_EVENTS} events");
            return Err(Invalid::too_large("", problem));
        }
        let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| Invalid::new("", "expected a list"))?;
        let drafts = items.into_iter().zip(1..).map(|(item, number): (_, usize)| {
            let numbered =
                |it: Invalid| Invalid { field: String::new(), problem: format!("event {number}: {it}"), ..it };
            draft(item.get()).map_err(numbered)
        });
        Ok(Self { drafts: drafts.collect::<Result<_, _>>()?, is_list: true })
    }
}

/// Removes the drafts that repeat an earlier one's key and content, and says for each of the given
/// drafts which of the remaining ones it is. The error is the index of one that differs in content.
pub fn deduplicate(drafts: Vec<Draft>) -> Result<(Vec<Draft>, Vec<usize>), usize> {
    let mut distinct: Vec<Draft> = Vec::with_capacity(drafts.len());
    let mut places = Vec::with_capacity(drafts.len());
    let mut by_key = HashMap::new();
    for (index, draft) in drafts.into_iter().enumerate() {
        match draft.idempotency_key.clone().map(|key| by_key.entry(key)) {
            Some(Entry::Occupied(first)) if distinct.get(*first.get()) == Some(&draft) => places.push(*first.get()),
            Some(Entry::Occupied(_)) => return Err(index),
            unused => {
                unused.map(|entry| entry.or_insert(distinct.len()));
                places.push(distinct.len());
                distinct.push(draft);
            }
        }
    }
    Ok((distinct, places))
}

/// An event in its feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub sequence: Sequence,
    pub timestamp: Timestamp,
    pub content: SharedContent,
    /// Its content is gone but for the action, and it is never sent.
    pub is_erased: bool,
}

impl Event {
    /// What "send a test" sends. It is in no feed.
    pub fn test(now: Timestamp) -> Self {
        Self { sequence: Sequence::ZERO, timestamp: now, content: Content::of(Action::test()).into(), is_erased: false }
    }

    pub fn erase(&mut self) {
        (self.content, self.is_erased) = (Content::of(self.content.action.clone()).into(), true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Draft, Invalid> {
        input::parse::<NewEvent>(json)?.try_into()
    }

    #[test]
    fn data_keeps_its_bytes_and_null_means_absent() {
        let data = r#"{"z":1, "a":1.10,"z":1e400,"s":"\u0000\ud800"}"#;
        let draft = read(&format!(r#"{{"action":"a","detail":null,"data": {data} }}"#)).unwrap();
        assert_eq!(draft.content.data.as_ref().unwrap().as_str(), data);
        assert_eq!(draft.content.detail, None);
        assert_eq!(read(r#"{"action":"a","data":null}"#).unwrap().content.data, None);
    }

    #[test]
    fn data_nests_up_to_its_limit() {
        let nested = |n| format!(r#"{{"action":"a","data":{}{}}}"#, "[".repeat(n), "]".repeat(n));
        assert!(read(&nested(128)).is_ok());
        assert!(read(&nested(129)).unwrap_err().problem.contains("128 levels"));
    }

    #[test]
    fn a_key_repeated_in_one_request_is_one_event_or_a_conflict() {
        let keyed = |action: &str| read(&format!(r#"{{"action":"{action}","idempotencyKey":"k"}}"#)).unwrap();
        let plain = read(r#"{"action":"a"}"#).unwrap();
        let (distinct, places) = deduplicate(vec![plain.clone(), keyed("a"), plain, keyed("a")]).unwrap();
        assert_eq!((distinct.len(), places), (3, vec![0, 1, 2, 1]));
        assert_eq!(deduplicate(vec![keyed("a"), keyed("b")]), Err(1));
    }
}
