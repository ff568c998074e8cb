//! Fetches and caches a subscription's OAuth2 token, using the client credentials grant (RFC 6749, section 4.4).

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use awc::http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_with::{DefaultOnError, DisplayFromStr, PickFirst, serde_as};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::body::Body;
use super::client::{BodyLimits, HttpClient, Response};
use super::dialer::Dialer;
use super::format::HttpRequest;
use super::{SendError, redact};
use crate::model::MASK;
use crate::model::attempt::ErrorCode;
use crate::model::secret::Secret;
use crate::model::subscription::OAuth2;

/// A token is renewed this long before it expires, or halfway through its lifetime if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The lifetime of a token that comes without `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const REASON_CHARACTERS: usize = 200;
/// Error codes that show that the server accepted the client's credentials.
const NON_CREDENTIAL_ERRORS: [&str; 3] = ["invalid_scope", "invalid_target", "unsupported_grant_type"];

#[derive(Clone)]
pub struct BearerToken {
    header: HeaderValue,
    /// Distinguishes this token from a later one, even if the server issues the same text again.
    received_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

impl BearerToken {
    pub fn header(&self) -> (HeaderName, HeaderValue) {
        (AUTHORIZATION, self.header.clone())
    }

    /// Masks the token in a response body. Some receivers echo it, and response bodies are stored.
    pub fn mask_in(&self, response: Response) -> Response {
        let header = String::from_utf8_lossy(self.header.as_bytes());
        Response { body: redact::mask(response.body, header.trim_start_matches("Bearer ")), ..response }
    }
}

pub struct TokenCache {
    dialer: Rc<Dialer>,
    client: OAuth2,
    secret: Secret,
    /// The holder of this lock fetches the token. Concurrent requests wait for it and share its result.
    state: Mutex<CacheState>,
    retry_after: Cell<Option<Duration>>,
}

#[derive(Default)]
struct CacheState {
    token: Option<BearerToken>,
    failure: Option<(Instant, SendError)>,
    /// Whether the server accepts the client's credentials only in the request body.
    credentials_in_body: bool,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenResponse {
    access_token: Option<String>,
    token_type: Option<String>,
    /// Some servers write it as a string.
    #[serde_as(as = "DefaultOnError<Option<PickFirst<(_, DisplayFromStr)>>>")]
    expires_in: Option<f64>,
    #[serde_as(as = "DefaultOnError")]
    error: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    error_description: Option<String>,
}

fn failed(reason: impl Into<String>) -> SendError {
    SendError::failed(ErrorCode::Auth, reason)
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

impl TokenCache {
    pub fn new(dialer: &Rc<Dialer>, client: OAuth2, secret: Secret) -> Self {
        Self { dialer: dialer.clone(), client, secret, state: Mutex::default(), retry_after: Cell::default() }
    }

    /// Returns the `Retry-After` of the token server's last response.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.get()
    }

    /// Returns a cached or a new token. `refused` is a token that the receiver has just rejected, which is dropped from
    /// the cache.
    pub async fn get(&self, refused: Option<&BearerToken>, deadline: Instant) -> Result<BearerToken, SendError> {
        let asked_at = Instant::now();
        let mut state = timeout_at(deadline, self.state.lock())
            .await
            .map_err(|_| failed("the token server did not answer in time"))?;
        let now = Instant::now();
        state.token.take_if(|token| refused.is_some_and(|refused| refused.received_at == token.received_at));
        match (&state.token, &state.failure) {
            (Some(token), _) if now < token.renew_at || token.received_at > asked_at => return Ok(token.clone()),
            (None, Some((at, error))) if *at > asked_at => return Err(error.clone()),
            _ => {}
        }
        // An unexpired token is still used if its renewal fails, so the renewal gets only half of the remaining time.
        let fallback = state.token.take().filter(|token| now < token.expires_at);
        let until = if fallback.is_some() { now + (deadline - now) / 2 } else { deadline };
        let (fetched, now) = (self.fetch(&mut state.credentials_in_body, until).await, Instant::now());
        let fallback = fallback.filter(|token| now < token.expires_at);
        let result = fetched.or_else(|error| {
            fallback.map(|it| BearerToken { renew_at: now + (it.expires_at - now) / 2, ..it }).ok_or(error)
        });
        (state.token, state.failure) = (result.clone().ok(), result.clone().err().map(|error| (now, error)));
        result
    }

    /// Requests a token. RFC 6749 requires servers to accept HTTP Basic credentials, but many accept them only in the
    /// body. So a rejection is retried the other way, and `in_body` remembers which way worked.
    async fn fetch(&self, in_body: &mut bool, deadline: Instant) -> Result<BearerToken, SendError> {
        let asked_at = Instant::now();
        let rejects_credentials = |(status, reply): &(u16, TokenResponse)| {
            matches!(status, 400 | 401 | 403)
                && reply.error.as_deref().is_none_or(|error| !NON_CREDENTIAL_ERRORS.contains(&error))
        };
        let mut response = self.request_token(*in_body, deadline).await?;
        if rejects_credentials(&response) {
            let other = self.request_token(!*in_body, deadline).await?;
            if !rejects_credentials(&other) {
                (response, *in_body) = (other, !*in_body);
            }
        }
        let (status, reply) = response;
        let Some(text) = reply.access_token.as_ref().filter(|text| (200..300).contains(&status) && !text.is_empty())
        else {
            return Err(failed(self.describe_rejection(status, &reply)));
        };
        if reply.token_type.is_some_and(|kind| !kind.to_lowercase().starts_with("bearer")) {
            return Err(failed("the token server gave a token whose type is not Bearer"));
        }
        let header = format!("Bearer {text}")
            .parse()
            .map_err(|_| failed("the token server gave a token that no header can hold"))?;
        let lifetime = reply.expires_in.filter(|seconds| *seconds > 0.0);
        let lifetime = lifetime
            .map_or(DEFAULT_LIFETIME, |seconds| Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64())));
        let expires_at = asked_at + lifetime;
        Ok(BearerToken {
            header,
            received_at: Instant::now(),
            renew_at: expires_at - RENEWAL_MARGIN.min(lifetime / 2),
            expires_at,
        })
    }

    async fn request_token(&self, in_body: bool, deadline: Instant) -> Result<(u16, TokenResponse), SendError> {
        let OAuth2 { token_url, client_id, scope, audience, .. } = &self.client;
        let (mut form, basic) = (Serializer::new(String::new()), self.basic());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(
            [("scope", scope), ("audience", audience)].iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
        );
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")];
        match in_body {
            true => _ = form.append_pair("client_id", client_id).append_pair("client_secret", self.secret.expose()),
            false => headers.push(("authorization", basic.expose())),
        }
        let request = HttpRequest { headers: Vec::new(), body: Body::of(form.finish()) };
        let mut client = HttpClient::new(
            &self.dialer,
            token_url,
            headers,
            BodyLimits { bytes: MAX_RESPONSE_BYTES, max_wait: None },
        )?;
        let response = client.send(&request, deadline).await;
        self.retry_after.set(response.as_ref().ok().and_then(|response| response.retry_after));
        let Response { status, body, .. } = response.map_err(SendError::for_token_server)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Returns the HTTP Basic header value. RFC 6749, section 2.3.1, requires both parts to be form-encoded first.
    fn basic(&self) -> Secret {
        Secret::basic(&encoded(&self.client.client_id), &encoded(self.secret.expose()))
    }

    /// Describes a failed token request in one short line. The client secret is masked, since some servers echo it.
    fn describe_rejection(&self, status: u16, reply: &TokenResponse) -> String {
        let mut message =
            Vec::from_iter([&reply.error, &reply.error_description].into_iter().flatten().map(String::as_str))
                .join(": ");
        let (secret, basic) = (self.secret.expose(), self.basic());
        for spelling in [basic.expose().trim_start_matches("Basic "), &encoded(secret), secret] {
            message = message.replace(spelling, MASK);
        }
        let line = message
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .filter(|c| matches!(c, ' '..='~'))
            .take(REASON_CHARACTERS);
        match (String::from_iter(line).trim_end_matches(['.', ' ']), status) {
            ("", 200..300) => format!("the token server answered {status}, with no access_token in JSON"),
            ("", _) => format!("the token server answered {status}"),
            (message, _) => format!("the token server answered {status}: {message}"),
        }
    }
}
