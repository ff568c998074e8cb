//! Events. Their `data` is text from end to end, so that it arrives byte for byte.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;

use super::fields::{Invalid, Value};
use super::names::{Action, EventKey, Sequence};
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

    fn read(value: &Value) -> Result<Self, Invalid> {
        let json = value.json();
        if json.len() > MAX_DATA_BYTES {
            return Err(Invalid::too_large("data", "is over the limit of 1 MiB"));
        }
        if depth(json) > MAX_DATA_DEPTH {
            return Err(value.invalid(format_args!("is nested deeper than the limit of {MAX_DATA_DEPTH} levels")));
        }
        Ok(Self(Bytes::copy_from_slice(json.as_bytes())))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("data is only ever made from a string")
    }
}

impl serde::Serialize for Data {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let raw: &serde_json::value::RawValue =
            serde_json::from_str(self.as_str()).map_err(serde::ser::Error::custom)?;
        raw.serialize(out)
    }
}

/// How deeply valid JSON nests.
fn depth(json: &str) -> usize {
    let (mut level, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => {
                level += 1;
                deepest = deepest.max(level);
            }
            b']' | b'}' if !in_string => level -= 1,
            _ => {}
        }
    }
    deepest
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

/// An event that has no sequence yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    pub content: Content,
    pub idempotency_key: Option<String>,
}

impl Draft {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let fields = value.object(&["action", "artifactId", "detail", "project", "key", "data", "idempotencyKey"])?;
        let text = |name| match fields.optional::<String>(name)? {
            Some(text) if text.len() > MAX_FIELD_BYTES => {
                Err(Invalid::too_large(name, format_args!("is over the limit of {MAX_FIELD_BYTES} bytes")))
            }
            text => Ok(text),
        };
        let key = fields.optional::<String>("key")?.filter(|key| !key.is_empty()).map(|key| {
            key.parse()
                .map_err(|_| Invalid::too_large("key", format_args!("is over the limit of {MAX_KEY_BYTES} bytes")))
        });
        Ok(Self {
            content: Content {
                action: fields.require("action")?.parse()?,
                artifact_id: text("artifactId")?,
                detail: text("detail")?,
                project: text("project")?,
                key: key.transpose()?,
                data: fields.get("data").map(Data::read).transpose()?,
            },
            // An empty key is what an unset variable becomes. Taken as a key, it would drop all events but the first.
            idempotency_key: text("idempotencyKey")?.filter(|key| !key.is_empty()),
        })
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
    pub content: Content,
}

impl Event {
    /// What "send a test" sends. It is in no feed.
    pub fn test(now: Timestamp) -> Self {
        let content =
            Content { action: Action::test(), artifact_id: None, detail: None, project: None, key: None, data: None };
        Self { sequence: Sequence::ZERO, timestamp: now, content }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Draft, Invalid> {
        Draft::read(&Value::document(json)?)
    }

    #[test]
    fn data_keeps_its_bytes_and_null_means_absent() {
        let data = r#"{"z":1, "a":1.10,"z":1e400,"s":"\u0000\ud800"}"#;
        let draft = read(&format!(r#"{{"action":"a","detail":null,"data": {data} }}"#)).unwrap();
        assert_eq!(serde_json::to_string(&draft.content.data).unwrap(), data);
        assert_eq!(draft.content.detail, None);
        assert_eq!(read(r#"{"action":"a","data":null}"#).unwrap().content.data, None);
    }

    #[test]
    fn depth_counts_only_brackets_outside_strings() {
        assert_eq!(depth(r#"[{"a":"[[\"[[\\"},[]]"#), 2);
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
