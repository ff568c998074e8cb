//! Counts a request's connection and its unread response toward the caller's share.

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

/// A large response is handed to actix in chunks of this size. actix copies each chunk, and asks for more only as the
/// client reads.
const CHUNK_BYTES: usize = 32 << 10;

/// Attributes the request and its connection to the caller who has just been authenticated.
pub fn record_caller(request: &HttpRequest, session: &Session) {
    if let Some(connection) = request.conn_data::<Connection>() {
        connection.begin_call(session.share.id);
    }
    request.extensions_mut().insert(session.share.clone());
}

/// Middleware that marks the connection as idle again, and counts a large response toward the caller's memory.
pub async fn count_response(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    if let Some(connection) = response.request().conn_data::<Connection>() {
        connection.end_call();
    }
    let is_large = matches!(response.response().body().size(), BodySize::Sized(bytes) if bytes > CHUNK_BYTES as u64);
    if !is_large {
        return Ok(response);
    }
    let share = response.request().extensions().get::<Arc<CallerShare>>().cloned();
    let Some(share) = share else { return Ok(response) };
    Ok(response.map_body(|_, body| match body.try_into_bytes() {
        Ok(rest) => CountedBody { _memory: share.responses.claim(rest.len()), rest }.boxed(),
        Err(stream) => stream,
    }))
}

/// A response body that counts toward the caller's memory until the client has read it.
struct CountedBody {
    rest: Bytes,
    _memory: Claim,
}

impl MessageBody for CountedBody {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.rest.len() as u64)
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        if self.rest.is_empty() {
            return Poll::Ready(None);
        }
        let length = self.rest.len().min(CHUNK_BYTES);
        Poll::Ready(Some(Ok(self.rest.split_to(length))))
    }
}
