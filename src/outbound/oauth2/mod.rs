//! Fetches and caches a subscription's OAuth2 token, using the client credentials grant (RFC 6749, section 4.4).

mod reply;
mod server;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use awc::http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use self::server::TokenServer;
use super::client::Response;
use super::dialer::Dialer;
use super::{SendError, redact};
use crate::clock;
use crate::model::failure::TokenFailure;
use crate::model::secret::Secret;
use crate::model::subscription::OAuth2;

/// A token is renewed this long before it expires, or halfway through its lifetime if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The lifetime of a token that comes without one.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct BearerToken {
    header: HeaderValue,
    /// Shared with the cache's copy. A later token has its own, even if the server issues the same text again.
    is_refused: Rc<Cell<bool>>,
    received_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

impl BearerToken {
    pub fn header(&self) -> (HeaderName, HeaderValue) {
        (AUTHORIZATION, self.header.clone())
    }

    /// Takes the receiver's response to a request with this token. If it may be a refusal of the token, the token is
    /// not used again. The token is masked in the body, because some receivers echo it and bodies are stored.
    pub fn note_response(&self, response: Response) -> Response {
        if may_refuse_token(&response) {
            self.is_refused.set(true);
        }
        let header = String::from_utf8_lossy(self.header.as_bytes());
        Response { body: redact::mask(response.body, header.trim_start_matches("Bearer ")), ..response }
    }
}

/// RFC 6750 prescribes 401 for an expired token. But gateways also answer 403, redirect to a login page, or use one of
/// three unofficial statuses for it.
fn may_refuse_token(response: &Response) -> bool {
    match response.status {
        302 | 303 | 307 | 401 | 403 | 419 | 440 | 498 => true,
        400.. => String::from_utf8_lossy(&response.body).contains("invalid_token"),
        _ => false,
    }
}

pub struct TokenCache {
    server: TokenServer,
    /// The holder of this lock fetches the token. Concurrent requests wait for it and share its result.
    state: Mutex<CacheState>,
}

#[derive(Default)]
struct CacheState {
    token: Option<BearerToken>,
    failure: Option<(Instant, SendError)>,
}

impl TokenCache {
    pub fn new(dialer: &Rc<Dialer>, client: OAuth2, secret: Secret) -> Self {
        Self { server: TokenServer::new(dialer, client, secret), state: Mutex::default() }
    }

    /// Returns the `Retry-After` of the token server's last response.
    pub fn retry_after(&self) -> Option<Duration> {
        self.server.retry_after.get()
    }

    /// Returns a cached or a new token.
    pub async fn get(&self, deadline: Instant) -> Result<BearerToken, SendError> {
        let asked_at = Instant::now();
        let mut state =
            timeout_at(deadline, self.state.lock()).await.map_err(|_| SendError::failed(TokenFailure::TimedOut))?;
        let now = Instant::now();
        if state.token.as_ref().is_some_and(|token| token.is_refused.get()) {
            state.token = None;
        }
        match (&state.token, &state.failure) {
            (Some(token), _) if now < token.renew_at || token.received_at > asked_at => return Ok(token.clone()),
            (None, Some((at, error))) if *at > asked_at => return Err(error.clone()),
            _ => {}
        }
        // An unexpired token is still used if its renewal fails, so the renewal gets only half of the remaining time.
        let fallback = state.token.take().filter(|token| now < token.expires_at);
        let until = if fallback.is_some() { now + (deadline - now) / 2 } else { deadline };
        let fetched = self.fetch(until).await;
        let now = Instant::now();
        let fallback = fallback.filter(|token| now < token.expires_at);
        let result = fetched.or_else(|error| {
            fallback.map(|it| BearerToken { renew_at: now + (it.expires_at - now) / 2, ..it }).ok_or(error)
        });
        state.token = result.clone().ok();
        state.failure = result.clone().err().map(|error| (now, error));
        result
    }

    async fn fetch(&self, deadline: Instant) -> Result<BearerToken, SendError> {
        let asked_at = Instant::now();
        let reply = self.server.ask(deadline).await?;
        let Some(text) = reply.token() else {
            return Err(SendError::failed(TokenFailure::Refused(self.server.describe(&reply))));
        };
        if !reply.is_bearer() {
            return Err(SendError::failed(TokenFailure::NotBearer));
        }
        let header = format!("Bearer {text}").parse().map_err(|_| SendError::failed(TokenFailure::NotValidInHeader))?;
        let lifetime = reply.lifetime(clock::local()).unwrap_or(DEFAULT_LIFETIME);
        let expires_at = asked_at + lifetime;
        Ok(BearerToken {
            header,
            is_refused: Rc::default(),
            received_at: Instant::now(),
            renew_at: expires_at - RENEWAL_MARGIN.min(lifetime / 2),
            expires_at,
        })
    }
}
