//! Reads a request's body and path parameters, in bounded time and memory.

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
use crate::model::shares::{Claim, Headroom};
use crate::model::token::Role;
use crate::service::{Code, Error, Result, Session};

const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A body up to this size is never refused for lack of memory. The connection limit bounds the total of such bodies.
const SMALL_BODY_BYTES: usize = 64 << 10;
const ADMIN_BODY_BYTES: usize = 1 << 20;

/// A request body. A large one counts toward the caller's memory until it is dropped.
pub struct Body {
    bytes: Vec<u8>,
    _memory: Option<Claim>,
}

/// Reads the body of any request except a publish. `session` is `None` if the caller is not signed in.
pub async fn read_body(session: Option<&Session>, request: &HttpRequest, payload: web::Payload) -> Result<Body> {
    let is_admin = session.is_some_and(|session| session.caller.role == Role::Admin);
    read_limited(session, if is_admin { ADMIN_BODY_BYTES } else { SMALL_BODY_BYTES }, request, payload).await
}

/// Reads a body of at most `limit` bytes. Memory is counted as the bytes arrive, so a large `Content-Length` alone
/// reserves nothing.
pub async fn read_limited(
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
    let mut bytes = Vec::new();
    let mut memory = None::<Claim>;
    let deadline = Instant::now() + BODY_TIMEOUT;
    loop {
        let chunk = timeout_at(deadline.min(Instant::now() + STALL_TIMEOUT), payload.next()).await;
        let chunk = match chunk.map_err(|_| Error::new(Code::Unavailable, "the request body came too slowly"))? {
            None => return Ok(Body { bytes, _memory: memory }),
            Some(Err(_)) => return Err(Invalid::new("", "the request body is incomplete").into()),
            Some(Ok(chunk)) if bytes.len() + chunk.len() > limit => return Err(too_large()),
            Some(Ok(chunk)) => chunk,
        };
        if let Some(session) = session
            && bytes.len() + chunk.len() > SMALL_BODY_BYTES
        {
            let uploads = &session.share.uploads;
            if uploads.headroom() == Headroom::None {
                return Err(Error::new(Code::Unavailable, "too many large requests are in progress; try again"));
            }
            memory.get_or_insert_with(|| uploads.claim(bytes.len())).add(chunk.len());
        }
        bytes.extend_from_slice(&chunk);
    }
}

impl Body {
    pub fn text(&self) -> Result<Cow<'_, str>> {
        files::text(&self.bytes).ok_or_else(|| Invalid::new("", "the request body is not UTF-8 text").into())
    }

    /// Frees the bytes but keeps counting them, to account for the value that was parsed from them.
    pub fn discard(&mut self) {
        self.bytes = Vec::new();
    }
}

/// Parses a path parameter.
pub fn path_param<T: FromStr<Err: Display>>(request: &HttpRequest, name: &str) -> Result<T> {
    request.match_info().query(name).parse().map_err(|problem| Invalid::new(name, problem).into())
}

/// Parses the `id` path parameter. An invalid id gives `not_found`, because no subscription can have it.
pub fn subscription_id(request: &HttpRequest) -> Result<SubscriptionId> {
    path_param(request, "id").map_err(|_| Error::no_such_subscription())
}
