//! A request body made of shared chunks, so that many subscriptions can send one large event without copying it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, MessageBody};
use bytes::Bytes;

/// The largest chunk handed to awc at once, because awc copies each chunk into its write buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Body(VecDeque<Bytes>);

impl Body {
    pub fn of(text: String) -> Self {
        Self([text.into()].into())
    }

    pub fn of_chunks(chunks: Vec<Bytes>) -> Self {
        Self(chunks.into())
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
