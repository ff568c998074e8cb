//! Reads what a request brings, in bounded time and memory.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::{HttpRequest, web};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::files;
use crate::model::input::Invalid;
use crate::model::names::SubscriptionId;
use crate::service::{Code, Error, Result};

const STALL: Duration = Duration::from_secs(10);
const WHOLE_BODY: Duration = Duration::from_secs(60);
/// What a request costs beside its body.
const OVERHEAD: usize = 16 << 10;

/// The memory that the requests of one kind may take together.
#[derive(Clone)]
pub struct Budget {
    bytes: Arc<Semaphore>,
    each: usize,
}

/// It counts against its budget until it is dropped.
pub struct Body {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl Budget {
    pub fn new(together: usize, each: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(together)), each }
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.bytes) > 1
    }

    /// Bytes are counted as they come, so announcing a large body and not sending it takes nothing.
    pub async fn read(&self, request: &HttpRequest, mut payload: web::Payload) -> Result<Body> {
        let too_large = || {
            let (limit, unit) = if self.each < 1 << 20 { (self.each >> 10, "KiB") } else { (self.each >> 20, "MiB") };
            Error::new(Code::TooLarge, format_args!("the request is over the limit of {limit} {unit}"))
        };
        let take = |bytes: usize| {
            let share = self.bytes.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
            share.map_err(|_| Error::new(Code::Unavailable, "too many requests are in progress; try again"))
        };
        let announced = request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
        if announced.is_some_and(|length: usize| length > self.each) {
            return Err(too_large());
        }
        let (mut bytes, mut share, deadline) = (Vec::new(), take(OVERHEAD)?, Instant::now() + WHOLE_BODY);
        loop {
            let chunk = timeout_at(deadline.min(Instant::now() + STALL), payload.next()).await;
            match chunk.map_err(|_| Error::new(Code::Unavailable, "the request's body came too slowly"))? {
                None => return Ok(Body { bytes, _share: share }),
                Some(Err(_)) => return Err(Invalid::new("", "the request's body is incomplete").into()),
                Some(Ok(chunk)) if bytes.len() + chunk.len() > self.each => return Err(too_large()),
                Some(Ok(chunk)) => {
                    share.merge(take(chunk.len())?);
                    bytes.extend_from_slice(&chunk);
                }
            }
        }
    }
}

impl Body {
    pub fn text(&self) -> Result<Cow<'_, str>> {
        files::text(&self.bytes).ok_or_else(|| Invalid::new("", "the request's body is not UTF-8 text").into())
    }

    /// Frees the bytes, and keeps their share for what was made of them.
    pub fn discard(&mut self) {
        self.bytes = Vec::new();
    }
}

/// A part of the path.
pub fn segment<T: FromStr<Err: Display>>(request: &HttpRequest, name: &str) -> Result<T> {
    request.match_info().query(name).parse().map_err(|problem| Invalid::new(name, problem).into())
}

/// No subscription can have an id that is not valid.
pub fn subscription_id(request: &HttpRequest) -> Result<SubscriptionId> {
    segment(request, "id").map_err(|_| Error::not_found("subscription"))
}
