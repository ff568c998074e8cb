//! One attempt, in its steps: render, authorize, sign, dial, read.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretSlice;
use tokio::time::Instant;

use super::client::{Answer, BodyWanted, Client};
use super::format::{Message, Request};
use super::keys::{AccessMaterial, key};
use super::oauth2::Tokens;
use super::resolver::Resolver;
use super::route::Route;
use super::{Fault, Network, chat};
use crate::clock;
use crate::model::attempt::{ErrorCode, Outcome};
use crate::model::event::Event;
use crate::model::secret::Secret;
use crate::model::subscription::{Format, Subscription};

const MAX_RESPONSE_BYTES: usize = 4 << 10;
/// The status decides, so a body is waited for only long enough to be of use in the history.
const BODY_PATIENCE: Duration = Duration::from_millis(250);

/// What one subscription's attempts share, and no other's: its TLS sessions and its token.
pub struct Channel {
    route: Rc<Route>,
    material: AccessMaterial,
    tokens: Option<Box<Tokens>>,
}

impl Channel {
    pub fn new(
        subscription: Arc<Subscription>,
        network: Arc<Network>,
        resolver: Rc<Resolver>,
        material: AccessMaterial,
    ) -> Result<Self, Fault> {
        let client = subscription.endpoint.access.oauth2.clone().zip(material.client_secret.clone());
        let route = Rc::new(Route::new(subscription, network, resolver, &material)?);
        Ok(Self {
            tokens: client.map(|(client, secret)| Box::new(Tokens::new(&route, *client, secret))),
            route,
            material,
        })
    }

    /// `material` is what the subscription's files hold now, if it has any.
    pub fn was_made_for(
        &self,
        to: &Arc<Subscription>,
        network: &Arc<Network>,
        material: Option<&AccessMaterial>,
    ) -> bool {
        Arc::ptr_eq(&self.route.subscription, to)
            && Arc::ptr_eq(&self.route.network, network)
            && material.is_none_or(|material| *material == self.material)
    }

    /// Whether it holds a token or a private key, which take time to get again.
    pub fn is_worth_keeping(&self) -> bool {
        self.tokens.is_some() || self.material.pair.is_some()
    }

    pub fn new_client(&self) -> Result<Client, Fault> {
        let Subscription { endpoint, rules, .. } = &*self.route.subscription;
        let theirs = endpoint.headers.iter().map(|header| (header.name.as_str(), header.value.expose()));
        // Teams reports its failures in the body of a 200.
        let patience = (rules.format != Format::Teams).then_some(BODY_PATIENCE);
        let headers = [("content-type", "application/json")].into_iter().chain(theirs);
        Client::new(&self.route, &endpoint.url, headers, BodyWanted { bytes: MAX_RESPONSE_BYTES, patience })
    }

    pub fn owns(&self, client: &Client) -> bool {
        client.goes_by(&self.route)
    }

    /// Renders `first`, or it and `rest` as a batch.
    pub fn render(&self, first: &Event, rest: &[Event], secrets: &[Secret]) -> Result<Rendered, Fault> {
        let Subscription { repository, rules, .. } = &*self.route.subscription;
        Ok(Rendered {
            keys: secrets.iter().map(|secret| key(secret, rules.format)).collect::<Result<_, _>>()?,
            message: Message::new(repository, rules, first, &Vec::from_iter(rest)),
        })
    }

    /// All of it, with the fetching of a token, ends at `deadline`.
    pub async fn deliver(&self, client: &mut Client, rendered: Rendered, deadline: Instant) -> Result<Outcome, Fault> {
        self.route.check_certificate()?;
        let Some(tokens) = &self.tokens else { return Ok(self.judge(client.send(&rendered.sign(), deadline).await?)) };
        match Box::pin(send_authorized(tokens, client, rendered, deadline)).await {
            Err(Fault::Failed(failure)) if failure.code == ErrorCode::Auth => {
                Ok(Outcome { retry_after: tokens.retry_after(), ..failure.into() })
            }
            answer => Ok(self.judge(answer?)),
        }
    }

    fn judge(&self, Answer { status, body, retry_after }: Answer) -> Outcome {
        let is_teams = self.route.subscription.rules.format == Format::Teams && (200..300).contains(&status);
        match is_teams.then(|| chat::error_in_teams_answer(&body)).flatten() {
            Some(reported) => Outcome::reported_in_body(status, reported, body, retry_after),
            None => Outcome::answered(status, body, retry_after),
        }
    }
}

pub struct Rendered {
    message: Message,
    keys: Vec<SecretSlice<u8>>,
}

impl Rendered {
    fn sign(self) -> Request {
        self.message.sign(&self.keys, clock::now())
    }
}

/// A 401 may mean that the token was revoked, so the request goes once more with a new one.
async fn send_authorized(
    tokens: &Tokens,
    client: &mut Client,
    rendered: Rendered,
    deadline: Instant,
) -> Result<Answer, Fault> {
    let token = tokens.get(None, deadline).await?;
    let mut request = rendered.sign();
    request.headers.push(token.header());
    let answer = client.send(&request, deadline).await?;
    if answer.status != 401 {
        return Ok(token.masked_in(answer));
    }
    let token = tokens.get(Some(&token), deadline).await?;
    request.headers.pop();
    request.headers.push(token.header());
    Ok(token.masked_in(client.send(&request, deadline).await?))
}
