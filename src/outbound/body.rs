//! A request body made of shared chunks, so that many subscriptions can send one large event without copying it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, MessageBody};
use bytes::Bytes;
use serde::Serialize;

/// Event data below this size is copied into the body, which is cheaper than sharing it. It is also the largest chunk
/// handed to awc at once, because awc copies each chunk into its write buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Body(VecDeque<Bytes>);

impl Body {
    pub fn of(text: String) -> Self {
        Self([text.into()].into())
    }

    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|chunk| &chunk[..])
    }
}

impl MessageBody for Body {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.0.iter().map(|chunk| chunk.len() as u64).sum())
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        Poll::Ready(match self.0.front_mut() {
            Some(chunk) if chunk.len() > CHUNK_BYTES => Some(Ok(chunk.split_to(CHUNK_BYTES))),
            _ => self.0.pop_front().map(Ok),
        })
    }
}

/// Builds a JSON [`Body`], sharing large event data instead of copying it.
pub struct BodyWriter {
    finished: VecDeque<Bytes>,
    current: Vec<u8>,
}

impl BodyWriter {
    pub fn new() -> Self {
        Self { finished: VecDeque::new(), current: Vec::with_capacity(512) }
    }

    pub fn text(&mut self, json: &str) {
        self.current.extend_from_slice(json.as_bytes());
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
        if data.len() < CHUNK_BYTES {
            self.current.extend_from_slice(data);
        } else {
            self.finished.extend([std::mem::take(&mut self.current).into(), data.clone()]);
        }
    }

    pub fn finish(mut self) -> Body {
        self.finished.push_back(self.current.into());
        // awc would treat an empty chunk as the end of the body.
        self.finished.retain(|chunk| !chunk.is_empty());
        Body(self.finished)
    }
}
