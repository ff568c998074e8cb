//! Counts a call's connection and its answer toward its caller's share.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::{HttpMessage, HttpRequest};
use bytes::Bytes;

use super::connections::Connection;
use crate::model::shares::Claim;
use crate::service::{CallerShare, Session};

/// The server copies what it is given, and takes more only when the client has.
const PIECE_BYTES: usize = 32 << 10;

pub fn note_caller(request: &HttpRequest, session: &Session) {
    request.conn_data::<Connection>().inspect(|connection| connection.begin_call(session.share.id));
    request.extensions_mut().insert(session.share.clone());
}

pub async fn count_answer(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    response.request().conn_data::<Connection>().inspect(|connection| connection.end_call());
    let is_large = matches!(response.response().body().size(), BodySize::Sized(bytes) if bytes > PIECE_BYTES as u64);
    let share = is_large.then(|| response.request().extensions().get::<Arc<CallerShare>>().cloned()).flatten();
    let Some(share) = share else { return Ok(response) };
    Ok(response.map_body(|_, body| match body.try_into_bytes() {
        Ok(rest) => Counted { _memory: share.answers.claim(rest.len()), rest }.boxed(),
        Err(stream) => stream,
    }))
}

/// An answer that counts until the client has taken it.
struct Counted {
    rest: Bytes,
    _memory: Claim,
}

impl MessageBody for Counted {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.rest.len() as u64)
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        let length = self.rest.len().min(PIECE_BYTES);
        Poll::Ready((length > 0).then(|| Ok(self.rest.split_to(length))))
    }
}
