//! A subscription's OAuth2 token, by the client credentials grant of RFC 6749, section 4.4.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use awc::http::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_with::{DefaultOnError, DisplayFromStr, PickFirst, serde_as};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::Fault;
use super::body::Body;
use super::client::{Answer, BodyWanted, Client};
use super::format::Request;
use super::route::Route;
use crate::model::MASK;
use crate::model::attempt::ErrorCode;
use crate::model::secret::Secret;
use crate::model::subscription::OAuth2;

/// A token is renewed this long before it expires, or after half of a shorter life.
const MARGIN: Duration = Duration::from_secs(60);
/// For a token whose server does not say.
const USUAL_LIFE: Duration = Duration::from_secs(3600);
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const REASON_CHARACTERS: usize = 200;
/// The server has recognised the client when it says one of these.
const NOT_ABOUT_THE_CLIENT: [&str; 3] = ["invalid_scope", "invalid_target", "unsupported_grant_type"];

#[derive(Clone)]
pub struct Token {
    header: HeaderValue,
    /// Tells it from a later one, also if the server gives the same text again.
    received_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

impl Token {
    pub fn header(&self) -> (HeaderName, HeaderValue) {
        (AUTHORIZATION, self.header.clone())
    }

    /// Some receivers quote the token, and their answers are stored.
    pub fn masked_in(&self, answer: Answer) -> Answer {
        let (token, body) = (String::from_utf8_lossy(self.header.as_bytes()), String::from_utf8_lossy(&answer.body));
        match token.strip_prefix("Bearer ").filter(|token| body.contains(token)) {
            Some(token) => Answer { body: body.replace(token, MASK).into(), ..answer },
            None => answer,
        }
    }
}

pub struct Tokens {
    route: Rc<Route>,
    client: OAuth2,
    secret: Secret,
    /// Whoever holds this asks the server. The others wait, and share its answer.
    state: Mutex<State>,
    retry_after: Cell<Option<Duration>>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<(Instant, Fault)>,
    /// The server takes the client's credentials only in the body.
    wants_them_in_body: bool,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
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

fn failed(reason: impl Into<String>) -> Fault {
    Fault::failed(ErrorCode::Auth, reason)
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

impl Tokens {
    pub fn new(route: &Rc<Route>, client: OAuth2, secret: Secret) -> Self {
        Self { route: route.clone(), client, secret, state: Mutex::default(), retry_after: Cell::default() }
    }

    /// The pause that the server asked for in its last answer.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.get()
    }

    /// A token other than the one that the receiver has `refused`.
    pub async fn get(&self, refused: Option<&Token>, deadline: Instant) -> Result<Token, Fault> {
        let asked_at = Instant::now();
        let mut state = timeout_at(deadline, self.state.lock())
            .await
            .map_err(|_| failed("the token server did not answer in time"))?;
        let now = Instant::now();
        state.token.take_if(|token| refused.is_some_and(|refused| refused.received_at == token.received_at));
        match (&state.token, &state.failure) {
            (Some(token), _) if now < token.renew_at || token.received_at > asked_at => return Ok(token.clone()),
            (None, Some((at, fault))) if *at > asked_at => return Err(fault.clone()),
            _ => {}
        }
        // A token that still holds is used if its renewal fails, so the request keeps half of the time.
        let spare = state.token.take().filter(|token| now < token.expires_at);
        let until = if spare.is_some() { now + (deadline - now) / 2 } else { deadline };
        let (fetched, now) = (self.fetch(&mut state.wants_them_in_body, until).await, Instant::now());
        let spare = spare.filter(|token| now < token.expires_at);
        let result = fetched
            .or_else(|fault| spare.map(|it| Token { renew_at: now + (it.expires_at - now) / 2, ..it }).ok_or(fault));
        (state.token, state.failure) = (result.clone().ok(), result.clone().err().map(|fault| (now, fault)));
        result
    }

    /// Every server must take the credentials as HTTP Basic. Many take them only in the body, so that is tried next.
    async fn fetch(&self, in_body: &mut bool, deadline: Instant) -> Result<Token, Fault> {
        let asked_at = Instant::now();
        let is_about_the_client = |(status, reply): &(u16, Reply)| {
            matches!(status, 400 | 401 | 403)
                && reply.error.as_deref().is_none_or(|error| !NOT_ABOUT_THE_CLIENT.contains(&error))
        };
        let mut answer = self.ask(*in_body, deadline).await?;
        if is_about_the_client(&answer) {
            let other = self.ask(!*in_body, deadline).await?;
            if !is_about_the_client(&other) {
                (answer, *in_body) = (other, !*in_body);
            }
        }
        let (status, reply) = answer;
        let Some(text) = reply.access_token.as_ref().filter(|text| (200..300).contains(&status) && !text.is_empty())
        else {
            return Err(failed(self.refusal(status, &reply)));
        };
        if reply.token_type.is_some_and(|kind| !kind.to_lowercase().starts_with("bearer")) {
            return Err(failed("the token server gave a token whose type is not Bearer"));
        }
        let header = format!("Bearer {text}")
            .parse()
            .map_err(|_| failed("the token server gave a token that no header can hold"))?;
        let life = reply.expires_in.filter(|seconds| *seconds > 0.0);
        let life = life.map_or(USUAL_LIFE, |seconds| Duration::from_secs_f64(seconds.min(LONGEST_LIFE.as_secs_f64())));
        let expires_at = asked_at + life;
        Ok(Token { header, received_at: Instant::now(), renew_at: expires_at - MARGIN.min(life / 2), expires_at })
    }

    async fn ask(&self, in_body: bool, deadline: Instant) -> Result<(u16, Reply), Fault> {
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
        let request = Request { headers: Vec::new(), body: Body::of(form.finish()) };
        let mut client =
            Client::new(&self.route, token_url, headers, BodyWanted { bytes: MAX_ANSWER_BYTES, patience: None })?;
        let answer = client.send(&request, deadline).await;
        self.retry_after.set(answer.as_ref().ok().and_then(|answer| answer.retry_after));
        let Answer { status, body, .. } = answer.map_err(Fault::of_token_server)?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Section 2.3.1 has both parts form-encoded first.
    fn basic(&self) -> Secret {
        Secret::basic(&encoded(&self.client.client_id), &encoded(self.secret.expose()))
    }

    /// The server's own words, on one short line and without the secret, which some servers quote.
    fn refusal(&self, status: u16, reply: &Reply) -> String {
        let mut said =
            Vec::from_iter([&reply.error, &reply.error_description].into_iter().flatten().map(String::as_str))
                .join(": ");
        let (secret, basic) = (self.secret.expose(), self.basic());
        for spelling in [basic.expose().trim_start_matches("Basic "), &encoded(secret), secret] {
            said = said.replace(spelling, MASK);
        }
        let line =
            said.lines().next().unwrap_or_default().chars().filter(|c| matches!(c, ' '..='~')).take(REASON_CHARACTERS);
        match (String::from_iter(line).trim_end_matches(['.', ' ']), status) {
            ("", 200..300) => format!("the token server answered {status}, with no access_token in JSON"),
            ("", _) => format!("the token server answered {status}"),
            (said, _) => format!("the token server answered {status}: {said}"),
        }
    }
}
