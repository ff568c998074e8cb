//! An event and its content. `data` is kept as text from end to end, so that it arrives byte for byte.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::model::input::Invalid;
use crate::model::json::depth;
use crate::model::names::{Action, EventKey, Sequence};
use crate::model::shares::{Account, Claim};
use crate::model::time::Timestamp;

pub const MAX_DATA_BYTES: usize = 1 << 20;
pub const MAX_DATA_DEPTH: usize = 128;
pub const MAX_FIELD_BYTES: usize = 2048;

/// Valid JSON, exactly as its publisher wrote it. Clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data(Bytes);

impl Data {
    /// Wraps JSON from the database, which was checked before it was stored.
    pub fn stored(json: String) -> Self {
        Self(json.into())
    }

    pub(in crate::model) fn check(field: &str, json: Box<RawValue>) -> Result<Self, Invalid> {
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

/// The fields of an event that its publisher sets.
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
    /// Returns content with only an action.
    pub fn of(action: Action) -> Self {
        Self { action, artifact_id: None, detail: None, project: None, key: None, data: None }
    }

    /// Estimates the content's size in bytes. That is roughly its size in memory, and at least its size in any request
    /// but a chat message.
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
pub struct SharedContent(Arc<ChargedContent>);

#[derive(Debug)]
struct ChargedContent {
    content: Content,
    /// Set by [`charge`].
    claim: OnceLock<Claim>,
}

/// Counts each event's content against `account`, once and until its last holder has dropped it.
pub fn charge(events: &[Event], account: &Account) {
    for Event { content, .. } in events {
        content.0.claim.get_or_init(|| account.claim(content.weight()));
    }
}

impl From<Content> for SharedContent {
    fn from(content: Content) -> Self {
        Self(Arc::new(ChargedContent { content, claim: OnceLock::new() }))
    }
}

impl Deref for SharedContent {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.0.content
    }
}

impl PartialEq for SharedContent {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for SharedContent {}

/// An event in its feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub sequence: Sequence,
    pub timestamp: Timestamp,
    pub content: SharedContent,
    /// An erased event has lost all its content but the action, and is never sent.
    pub is_erased: bool,
}

impl Event {
    /// Returns the event that a test sends. It is in no feed.
    pub fn test(now: Timestamp) -> Self {
        Self { sequence: Sequence::ZERO, timestamp: now, content: Content::of(Action::test()).into(), is_erased: false }
    }

    #[cfg(test)]
    pub fn erase(&mut self) {
        self.content = Content::of(self.content.action.clone()).into();
        self.is_erased = true;
    }
}
