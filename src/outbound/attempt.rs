//! Makes one delivery attempt: renders the body, gets an OAuth2 token if needed, signs, sends, and classifies the
//! response.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretSlice;
use tokio::time::Instant;

use super::client::{BodyLimits, HttpClient, Response};
use super::dialer::Dialer;
use super::format::{HttpRequest, UnsignedRequest};
use super::keys::{AccessMaterial, key};
use super::oauth2::TokenCache;
use super::resolver::Resolver;
use super::{Network, SendError, redact};
use crate::clock;
use crate::model::attempt::{ErrorCode, Failure, Outcome};
use crate::model::event::Event;
use crate::model::failure::FailureKind;
use crate::model::secret::Secret;
use crate::model::subscription::Subscription;

/// How much of a response body is kept in the attempt history.
const MAX_RESPONSE_BYTES: usize = 4 << 10;
/// The status code alone decides the outcome. The body is only for the history, so it gets a short wait.
const RESPONSE_BODY_TIMEOUT: Duration = Duration::from_millis(250);

/// The TLS sessions and OAuth2 token that one subscription's attempts share. No other subscription may use them.
pub struct EndpointSession {
    dialer: Rc<Dialer>,
    material: AccessMaterial,
    tokens: Option<Box<TokenCache>>,
}

impl EndpointSession {
    pub fn new(
        subscription: Arc<Subscription>,
        network: Arc<Network>,
        resolver: Rc<Resolver>,
        material: AccessMaterial,
    ) -> Result<Self, SendError> {
        let client = subscription.endpoint.access.oauth2.clone().zip(material.client_secret.clone());
        let dialer = Rc::new(Dialer::new(subscription, network, resolver, &material)?);
        Ok(Self {
            tokens: client.map(|(client, secret)| Box::new(TokenCache::new(&dialer, *client, secret))),
            dialer,
            material,
        })
    }

    /// Whether this session is still valid for this subscription and these network settings. `material` is the current
    /// content of the subscription's credential files, if it has any.
    pub fn is_valid_for(
        &self,
        subscription: &Arc<Subscription>,
        network: &Arc<Network>,
        material: Option<&AccessMaterial>,
    ) -> bool {
        Arc::ptr_eq(&self.dialer.subscription, subscription)
            && Arc::ptr_eq(&self.dialer.network, network)
            && material.is_none_or(|material| *material == self.material)
    }

    /// Whether the session holds an OAuth2 token or a private key, which are slow to fetch or load again.
    pub fn is_worth_keeping(&self) -> bool {
        self.tokens.is_some() || self.material.pair.is_some()
    }

    pub fn new_client(&self) -> Result<HttpClient, SendError> {
        let Subscription { endpoint, rules, .. } = &*self.dialer.subscription;
        let custom_headers = endpoint.headers.iter().map(|header| (header.name.as_str(), header.value.expose()));
        let spec = rules.format.spec();
        // A body that may report a failure is worth waiting for.
        let max_wait = if spec.error_in_body.is_some() { None } else { Some(RESPONSE_BODY_TIMEOUT) };
        let headers = spec.fixed_headers.iter().copied().chain(custom_headers);
        HttpClient::new(&self.dialer, &endpoint.url, headers, BodyLimits { bytes: MAX_RESPONSE_BYTES, max_wait })
    }

    /// Whether `client` was created by this session, and not by one that it replaced.
    pub fn owns(&self, client: &HttpClient) -> bool {
        client.uses_dialer(&self.dialer)
    }

    /// Renders the request body for `first`, or for `first` and `rest` as a batch.
    pub fn render(&self, first: &Event, rest: &[Event], secrets: &[Secret]) -> Result<RenderedRequest, SendError> {
        let Subscription { repository, rules, .. } = &*self.dialer.subscription;
        Ok(RenderedRequest {
            keys: secrets.iter().map(|secret| key(secret, rules.format)).collect::<Result<_, _>>()?,
            message: UnsignedRequest::new(repository, rules, first, &Vec::from_iter(rest)),
        })
    }

    /// Signs and sends the request. The whole attempt, including any token request, ends at `deadline`.
    pub async fn deliver(
        &self,
        client: &mut HttpClient,
        rendered: RenderedRequest,
        deadline: Instant,
    ) -> Result<Outcome, SendError> {
        self.dialer.check_certificate()?;
        let Some(tokens) = &self.tokens else {
            return Ok(self.classify(client.send(&rendered.sign(), deadline).await?));
        };
        match Box::pin(send_authorized(tokens, client, rendered, deadline)).await {
            Err(SendError::Failed(failure)) if failure.code == ErrorCode::Auth => {
                Ok(Outcome { retry_after: tokens.retry_after(), ..failure.into() })
            }
            response => Ok(self.classify(response?)),
        }
    }

    fn classify(&self, Response { status, body, retry_after }: Response) -> Outcome {
        let body = redact::mask_request_secrets(body, &self.dialer.subscription);
        let error_in_body = self.dialer.subscription.rules.format.spec().error_in_body;
        match error_in_body.filter(|_| (200..300).contains(&status)).and_then(|find| find(status, &body)) {
            Some(reported) => Outcome::reported_in_body(status, reported, body, retry_after),
            None if status == 403 && self.dialer.has_unused_certificate() => {
                let failure = Some(Failure::of(FailureKind::CertificateNotAskedFor));
                Outcome { failure, ..Outcome::answered(status, body, retry_after) }
            }
            None => Outcome::answered(status, body, retry_after),
        }
    }
}

/// A request body, with the keys that will sign it just before it is sent.
pub struct RenderedRequest {
    message: UnsignedRequest,
    keys: Vec<SecretSlice<u8>>,
}

impl RenderedRequest {
    fn sign(self) -> HttpRequest {
        self.message.sign(&self.keys, clock::local())
    }
}

/// Sends the request with a bearer token. A 401 may mean that the token was revoked, so the request is then repeated
/// once with a new token.
async fn send_authorized(
    tokens: &TokenCache,
    client: &mut HttpClient,
    rendered: RenderedRequest,
    deadline: Instant,
) -> Result<Response, SendError> {
    let token = tokens.get(deadline).await?;
    let mut request = rendered.sign();
    request.headers.push(token.header());
    let response = token.note_response(client.send(&request, deadline).await?);
    if response.status != 401 {
        return Ok(response);
    }
    let token = tokens.get(deadline).await?;
    request.headers.pop();
    request.headers.push(token.header());
    Ok(token.note_response(client.send(&request, deadline).await?))
}
