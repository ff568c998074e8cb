//! What a format writes a body from, and what it writes it with.

use bytes::Bytes;
use serde::Serialize;

use crate::model::event::Event;
use crate::model::names::Repository;

/// Event data below this size is copied into the body, which is cheaper than sharing it.
const MIN_SHARED_BYTES: usize = 32 << 10;
/// Room for the body of a small event.
const FIRST_CAPACITY: usize = 512;

/// One event, as a format is given it.
pub struct Message<'a> {
    pub repository: &'a Repository,
    /// The event's id, such as `releases:17`.
    pub id: &'a str,
    pub event: &'a Event,
}

impl Message<'_> {
    pub fn action(&self) -> &str {
        self.event.content.action.as_str()
    }

    /// The event's `data`, as the JSON text that was published.
    pub fn data(&self) -> Option<&Bytes> {
        self.event.content.data.as_ref().map(|data| data.bytes())
    }

    pub fn data_or_empty_object(&self) -> &Bytes {
        static EMPTY_OBJECT: Bytes = Bytes::from_static(b"{}");
        self.data().unwrap_or(&EMPTY_OBJECT)
    }
}

/// Builds a body in chunks, so that many subscriptions can send one large event without copying it.
pub struct BodyWriter {
    finished: Vec<Bytes>,
    current: Vec<u8>,
}

impl BodyWriter {
    pub fn new() -> Self {
        Self { finished: Vec::new(), current: Vec::with_capacity(FIRST_CAPACITY) }
    }

    /// Writes `text` as it is, with no escaping.
    pub fn text(&mut self, text: &str) {
        self.current.extend_from_slice(text.as_bytes());
    }

    pub fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.current, value).expect("our own structs serialize");
    }

    /// Writes the object `fields` without its closing brace, followed by `,"data":`.
    pub fn begin_data(&mut self, fields: &impl Serialize) {
        self.json(fields);
        self.current.pop();
        self.text(r#","data":"#);
    }

    /// Writes the object `fields` with `data`, untouched, as its last member.
    pub fn with_data(&mut self, fields: &impl Serialize, data: &Bytes) {
        self.begin_data(fields);
        self.data(data);
        self.text("}");
    }

    pub fn data(&mut self, data: &Bytes) {
        if data.len() < MIN_SHARED_BYTES {
            self.current.extend_from_slice(data);
        } else {
            let before = std::mem::take(&mut self.current);
            self.finished.extend([before.into(), data.clone()]);
        }
    }

    /// Returns the chunks, of which none is empty: an HTTP client would take that for the end of the body.
    pub fn finish(mut self) -> Vec<Bytes> {
        self.finished.push(self.current.into());
        self.finished.retain(|chunk| !chunk.is_empty());
        self.finished
    }
}
