//! Reads what a request brings, in bounded time and memory.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use actix_web::{HttpRequest, web};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use crate::files;
use crate::model::input::Invalid;
use crate::model::names::SubscriptionId;
use crate::model::shares::{Claim, Room};
use crate::model::token::Role;
use crate::service::{Code, Error, Result, Session};

const STALL: Duration = Duration::from_secs(10);
const WHOLE_BODY: Duration = Duration::from_secs(60);
/// So much of a body is never refused for want of memory. The number of connections bounds what those take together.
const SMALL_BODY: usize = 64 << 10;
const ADMINS_BODY: usize = 1 << 20;

/// It counts against its caller's share until it is dropped.
pub struct Body {
    bytes: Vec<u8>,
    _share: Option<Claim>,
}

/// Reads the body of any call but a publish. One who is not signed in has no session.
pub async fn read_call(session: Option<&Session>, request: &HttpRequest, payload: web::Payload) -> Result<Body> {
    let is_admin = session.is_some_and(|session| session.caller.role == Role::Admin);
    read(session, if is_admin { ADMINS_BODY } else { SMALL_BODY }, request, payload).await
}

/// Bytes are counted as they come, so announcing a large body and not sending it takes nothing.
pub async fn read(
    session: Option<&Session>,
    limit: usize,
    request: &HttpRequest,
    mut payload: web::Payload,
) -> Result<Body> {
    let too_large = || {
        let (limit, unit) = if limit < 1 << 20 { (limit >> 10, "KiB") } else { (limit >> 20, "MiB") };
        Error::new(Code::TooLarge, format_args!("the request is over the limit of {limit} {unit}"))
    };
    let announced = request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
    if announced.is_some_and(|length: usize| length > limit) {
        return Err(too_large());
    }
    let (mut bytes, mut share, deadline) = (Vec::new(), None::<Claim>, Instant::now() + WHOLE_BODY);
    loop {
        let chunk = timeout_at(deadline.min(Instant::now() + STALL), payload.next()).await;
        let chunk = match chunk.map_err(|_| Error::new(Code::Unavailable, "the request's body came too slowly"))? {
            None => return Ok(Body { bytes, _share: share }),
            Some(Err(_)) => return Err(Invalid::new("", "the request's body is incomplete").into()),
            Some(Ok(chunk)) if bytes.len() + chunk.len() > limit => return Err(too_large()),
            Some(Ok(chunk)) => chunk,
        };
        if let Some(uploads) = session.map(|it| &it.share.uploads).filter(|_| bytes.len() + chunk.len() > SMALL_BODY) {
            if uploads.room() == Room::None {
                return Err(Error::new(Code::Unavailable, "too many large requests are in progress; try again"));
            }
            share.get_or_insert_with(|| uploads.claim(bytes.len())).add(chunk.len());
        }
        bytes.extend_from_slice(&chunk);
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
