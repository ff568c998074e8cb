//! Reads what a request brings, in bounded time and memory.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::future::{Ready, ready};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::error::{ApiError, Code, Result};
use crate::files;
use crate::model::fields::Invalid;
use crate::model::names::SubscriptionId;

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
            ApiError::new(Code::TooLarge, format_args!("the request is over the limit of {limit} {unit}"))
        };
        let take = |bytes: usize| {
            let share = self.bytes.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
            share.map_err(|_| ApiError::new(Code::Unavailable, "too many requests are in progress; try again"))
        };
        let announced = request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok());
        if announced.is_some_and(|length: usize| length > self.each) {
            return Err(too_large());
        }
        let (mut bytes, mut share, deadline) = (Vec::new(), take(OVERHEAD)?, Instant::now() + WHOLE_BODY);
        loop {
            let chunk = timeout_at(deadline.min(Instant::now() + STALL), payload.next()).await;
            match chunk.map_err(|_| ApiError::new(Code::Unavailable, "the request's body came too slowly"))? {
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

/// The fields of a query or a form. An empty one counts as absent.
#[derive(Clone, Default)]
pub struct Params(HashMap<String, Vec<String>>);

impl Params {
    pub fn parse(encoded: &str) -> Result<Self> {
        let mut params = Self::default();
        for (name, value) in url::form_urlencoded::parse(encoded.as_bytes()) {
            if value.contains('\0') {
                return Err(Invalid::new("", "a parameter must not contain a NUL character").into());
            }
            params.add(&name, value.trim());
        }
        Ok(params)
    }

    pub fn add(&mut self, name: &str, value: impl Display) {
        self.0.entry(name.into()).or_default().push(value.to_string());
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, name: &str) -> &str {
        self.all(name).last().map_or("", String::as_str)
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|problem| Invalid::new(name, problem).into())).transpose()
    }

    pub fn limit(&self) -> Result<usize> {
        match self.get("limit") {
            Ok(None) => Ok(100),
            Ok(Some(limit @ 1..=1000)) => Ok(limit),
            _ => Err(Invalid::new("limit", "must be a whole number from 1 to 1000").into()),
        }
    }
}

impl FromRequest for Params {
    type Error = ApiError;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        ready(Self::parse(request.query_string()))
    }
}

/// A part of the path.
pub fn segment<T: FromStr<Err: Display>>(request: &HttpRequest, name: &str) -> Result<T> {
    request.match_info().query(name).parse().map_err(|problem| Invalid::new(name, problem).into())
}

/// No subscription can have an id that is not valid.
pub fn subscription_id(request: &HttpRequest) -> Result<SubscriptionId> {
    segment(request, "id").map_err(|_| ApiError::not_found("subscription"))
}

/// Where the caller reached us, for links.
pub fn origin(request: &HttpRequest) -> String {
    let connection = request.connection_info();
    format!("{}://{}", if connection.scheme() == "https" { "https" } else { "http" }, connection.host())
}
