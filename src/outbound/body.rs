//! A request body in pieces, so that many subscriptions send one large event without a copy each.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, MessageBody};
use bytes::Bytes;
use serde::Serialize;

/// Smaller data is cheaper to copy than to track. awc copies what it is given, so it gets no more
/// than this at a time.
pub const PIECE_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Body(VecDeque<Bytes>);

impl Body {
    pub fn of(text: String) -> Self {
        Self([text.into()].into())
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|piece| &piece[..])
    }
}

impl MessageBody for Body {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.0.iter().map(|piece| piece.len() as u64).sum())
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        Poll::Ready(match self.0.front_mut() {
            Some(piece) if piece.len() > PIECE_BYTES => Some(Ok(piece.split_to(PIECE_BYTES))),
            _ => self.0.pop_front().map(Ok),
        })
    }
}

pub struct BodyWriter {
    done: VecDeque<Bytes>,
    open: Vec<u8>,
}

impl BodyWriter {
    pub fn new() -> Self {
        Self { done: VecDeque::new(), open: Vec::with_capacity(512) }
    }

    pub fn text(&mut self, json: &str) {
        self.open.extend_from_slice(json.as_bytes());
    }

    pub fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.open, value).expect("our own structs serialize");
    }

    /// Writes the object `fields` without its closing brace, and then the key of `data`.
    pub fn begin_data(&mut self, fields: &impl Serialize) {
        self.json(fields);
        self.open.pop();
        self.text(r#","data":"#);
    }

    /// Writes the object `fields` with `data`, untouched, as its last member.
    pub fn with_data(&mut self, fields: &impl Serialize, data: &Bytes) {
        self.begin_data(fields);
        self.data(data);
        self.text("}");
    }

    pub fn data(&mut self, data: &Bytes) {
        if data.len() < PIECE_BYTES {
            self.open.extend_from_slice(data);
        } else {
            self.done.extend([std::mem::take(&mut self.open).into(), data.clone()]);
        }
    }

    pub fn finish(mut self) -> Body {
        self.done.push_back(self.open.into());
        // awc takes an empty piece for the end of the body.
        self.done.retain(|piece| !piece.is_empty());
        Body(self.done)
    }
}
