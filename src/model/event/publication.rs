//! Parses and checks the body of a publish request.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::content::{Content, Data, MAX_FIELD_BYTES, SharedContent};
use super::request_key::RequestKey;
use crate::model::input::{self, Invalid, refuse_nul};
use crate::model::names::Action;

pub const MAX_KEY_BYTES: usize = 256;
pub const MAX_REQUEST_EVENTS: usize = 1000;
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// A checked event that has no sequence yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    pub content: SharedContent,
    pub idempotency_key: Option<String>,
    /// The length of the event's list, if one key covers that list. It is compared like the content, so that a longer
    /// or shorter list is a conflict.
    pub list_length: Option<usize>,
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
            // An empty key counts as none. It usually comes from an unset variable, and would drop all events but the
            // first as duplicates.
            idempotency_key: checked("idempotencyKey", event.idempotency_key, MAX_FIELD_BYTES)?
                .filter(|key| !key.is_empty()),
            list_length: None,
        })
    }
}

/// One event or a list of them, as the body of a publish.
pub struct Publication {
    pub drafts: Vec<Draft>,
    pub is_list: bool,
    pub request_key: Option<RequestKey>,
}

impl Publication {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let draft = |text| Draft::try_from(input::parse::<NewEvent>(text)?);
        if !text.trim_start().starts_with('[') {
            return Ok(Self { drafts: vec![draft(text)?], is_list: false, request_key: None });
        }
        // Count the events before parsing them. `IgnoredAny` has no size, so a list of any length takes no memory.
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
        Ok(Self { drafts: drafts.collect::<Result<_, _>>()?, is_list: true, request_key: None })
    }

    /// Derives each event's idempotency key from the request's. An event can have only one, so it must not bring another.
    pub fn set_request_key(&mut self, key: RequestKey) -> Result<(), Invalid> {
        let list_length = self.is_list.then_some(self.drafts.len());
        for (draft, number) in self.drafts.iter_mut().zip(1..) {
            let derived = key.of_event(number);
            if draft.idempotency_key.as_ref().is_some_and(|own| self.is_list || *own != derived) {
                let problem = "cannot be combined with an idempotencyKey in the body; give only one of them";
                return Err(Invalid::new(RequestKey::HEADER, problem));
            }
            draft.idempotency_key = Some(derived);
            draft.list_length = list_length;
        }
        self.request_key = Some(key);
        Ok(())
    }
}

/// Removes each draft that repeats the idempotency key and the content of an earlier one. Returns the remaining drafts,
/// and for each given draft its index among those. The error is the index of a draft that repeats a key with different
/// content.
pub fn deduplicate(drafts: Vec<Draft>) -> Result<(Vec<Draft>, Vec<usize>), usize> {
    let mut distinct: Vec<Draft> = Vec::with_capacity(drafts.len());
    let mut indexes = Vec::with_capacity(drafts.len());
    let mut by_key = HashMap::new();
    for (index, draft) in drafts.into_iter().enumerate() {
        let mut distinct_index = distinct.len();
        if let Some(key) = &draft.idempotency_key {
            distinct_index = *by_key.entry(key.clone()).or_insert(distinct_index);
        }
        match distinct.get(distinct_index) {
            None => distinct.push(draft),
            Some(first) if *first == draft => {}
            Some(_) => return Err(index),
        }
        indexes.push(distinct_index);
    }
    Ok((distinct, indexes))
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
        let (distinct, indexes) = deduplicate(vec![plain.clone(), keyed("a"), plain, keyed("a")]).unwrap();
        assert_eq!((distinct.len(), indexes), (3, vec![0, 1, 2, 1]));
        assert_eq!(deduplicate(vec![keyed("a"), keyed("b")]), Err(1));
    }
}
