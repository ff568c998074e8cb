//! Asks a token server for a token, and finds out in which way it wants the client's credentials.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::reply::TokenReply;
use crate::model::MASK;
use crate::model::failure::{AuthStyle, TokenAnswer, TokenFailure};
use crate::model::secret::Secret;
use crate::model::subscription::OAuth2;
use crate::outbound::SendError;
use crate::outbound::body::Body;
use crate::outbound::client::{BodyLimits, HttpClient, Response};
use crate::outbound::dialer::Dialer;
use crate::outbound::format::HttpRequest;

const MAX_RESPONSE_BYTES: usize = 64 << 10;
const COMPLAINT_CHARACTERS: usize = 200;

pub struct TokenServer {
    dialer: Rc<Dialer>,
    client: OAuth2,
    secret: Secret,
    /// The style that worked last, which is tried first.
    style: Cell<AuthStyle>,
    /// The `Retry-After` of the last response.
    pub retry_after: Cell<Option<Duration>>,
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

impl TokenServer {
    pub fn new(dialer: &Rc<Dialer>, client: OAuth2, secret: Secret) -> Self {
        Self { dialer: dialer.clone(), client, secret, style: AuthStyle::Basic.into(), retry_after: Cell::default() }
    }

    /// Returns the first reply that is not a refusal of the credentials. Servers refuse a style with almost any status,
    /// 200 and 500 among them, so each style is tried unless the server says that it is busy.
    pub async fn ask(&self, deadline: Instant) -> Result<TokenReply, SendError> {
        let mut refusals = Vec::new();
        for style in self.styles() {
            let reply = self.request(style, deadline).await?;
            if reply.accepts_credentials() {
                self.style.set(style);
                return Ok(reply);
            }
            if matches!(reply.status, 429 | 502..=504) || self.retry_after.get().is_some() {
                return Ok(reply);
            }
            let refusal = self.describe(&reply);
            if refusals.iter().all(|(_, earlier)| *earlier != refusal) {
                refusals.push((style, refusal));
            }
        }
        Err(SendError::failed(match &refusals[..] {
            [(_, only)] => TokenFailure::Refused(only.clone()),
            _ => TokenFailure::RefusedEachWay(refusals),
        }))
    }

    fn styles(&self) -> Vec<AuthStyle> {
        let mut styles = vec![AuthStyle::Basic, AuthStyle::InBody];
        if self.unencoded_basic() != self.basic() {
            styles.push(AuthStyle::UnencodedBasic);
        }
        styles.sort_by_key(|style| *style != self.style.get());
        styles
    }

    fn basic(&self) -> Secret {
        Secret::basic(&encoded(&self.client.client_id), &encoded(self.secret.expose()))
    }

    fn unencoded_basic(&self) -> Secret {
        Secret::basic(&self.client.client_id, self.secret.expose())
    }

    async fn request(&self, style: AuthStyle, deadline: Instant) -> Result<TokenReply, SendError> {
        let OAuth2 { token_url, client_id, scope, audience, .. } = &self.client;
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(
            [("scope", scope), ("audience", audience)].iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
        );
        let authorization = match style {
            AuthStyle::Basic => Some(self.basic()),
            AuthStyle::UnencodedBasic => Some(self.unencoded_basic()),
            AuthStyle::InBody => {
                form.append_pair("client_id", client_id).append_pair("client_secret", self.secret.expose());
                None
            }
        };
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")];
        headers.extend(authorization.as_ref().map(|value| ("authorization", value.expose())));
        let request = HttpRequest { headers: Vec::new(), body: Body::of(form.finish()) };
        let limits = BodyLimits { bytes: MAX_RESPONSE_BYTES, max_wait: None };
        let response = HttpClient::new(&self.dialer, token_url, headers, limits)?.send(&request, deadline).await;
        self.retry_after.set(response.as_ref().ok().and_then(|response| response.retry_after));
        let Response { status, body, .. } = response.map_err(SendError::for_token_server)?;
        Ok(TokenReply::read(status, &body))
    }

    /// Describes a reply that has no token. The client secret is masked, since some servers echo it.
    pub fn describe(&self, reply: &TokenReply) -> TokenAnswer {
        let mut complaint = reply.complaint();
        for header in [self.basic(), self.unencoded_basic()] {
            complaint = complaint.replace(header.expose().trim_start_matches("Basic "), MASK);
        }
        // The last is what a server makes of an unencoded secret by decoding it.
        let secret = self.secret.expose();
        let decoded = percent_encoding::percent_decode_str(&secret.replace('+', " ")).decode_utf8_lossy().into_owned();
        for spelling in [&encoded(secret), secret, &decoded] {
            complaint = complaint.replace(spelling, MASK);
        }
        let line = complaint.lines().next().unwrap_or_default();
        let line = String::from_iter(line.chars().filter(|c| matches!(c, ' '..='~')).take(COMPLAINT_CHARACTERS));
        let line = line.trim_end_matches(['.', ' ']);
        TokenAnswer { status: reply.status, complaint: (!line.is_empty()).then(|| line.to_owned()) }
    }
}
