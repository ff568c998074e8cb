//! An HTTP client for one subscription, with one request out at a time. A connection is used again only after a whole, clean answer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use actix_tls::connect::{ConnectError as DialError, ConnectInfo, Connection};
use actix_web::error::ParseError;
use awc::error::{ConnectError, SendRequestError};
use awc::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use awc::http::{StatusCode, Uri};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::connect::{Route, broken};
use super::format::Request;
use super::link::{Link, Trace};
use super::resolver::Resolver;
use super::{Fault, Network};
use crate::model::attempt::{ErrorCode, Outcome, REQUEST_DEADLINE};
use crate::model::subscription::Subscription;

const MAX_RESPONSE_BYTES: usize = 4 << 10;
/// The status decides, so a body is waited for only long enough to be of use in the history.
const BODY_PATIENCE: Duration = Duration::from_millis(250);
const USER_AGENT: &str = concat!("Hookrail/", env!("CARGO_PKG_VERSION"));

pub struct Client {
    route: Rc<Route>,
    trace: Rc<Trace>,
    uri: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Holds the kept connection, if there is one.
    pool: Option<awc::Client>,
}

impl Client {
    pub fn new(subscription: Arc<Subscription>, network: Arc<Network>, resolver: Rc<Resolver>) -> Result<Self, Fault> {
        let endpoint = &subscription.endpoint;
        let unsendable = || Fault::failed(ErrorCode::Network, "the URL or a header cannot be sent in an HTTP request");
        // The route knows where to connect and does TLS itself; awc learns only the request line.
        let uri = format!("http://receiver{}", endpoint.url.path_and_query()).parse().map_err(|_| unsendable())?;
        let ours =
            [("host", endpoint.url.authority()), ("user-agent", USER_AGENT), ("content-type", "application/json")];
        let theirs = endpoint.headers.iter().map(|header| (header.name.as_str(), header.value.expose()));
        let headers =
            ours.into_iter().chain(theirs).map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let headers = headers.collect::<Option<_>>().ok_or_else(unsendable)?;
        Ok(Self {
            route: Rc::new(Route { subscription, network, resolver }),
            trace: Rc::default(),
            uri,
            headers,
            pool: None,
        })
    }

    pub fn was_made_for(&self, subscription: &Arc<Subscription>, network: &Arc<Network>) -> bool {
        Arc::ptr_eq(&self.route.subscription, subscription) && Arc::ptr_eq(&self.route.network, network)
    }

    pub async fn send(&mut self, request: &Request, deadline: Instant) -> Result<Outcome, Fault> {
        loop {
            self.trace.reset();
            let pool = self.pool.take().unwrap_or_else(|| self.new_pool());
            let error = match timeout_at(deadline, self.post(&pool, request)).await {
                Ok(Ok(mut response)) => {
                    let (body, whole) = read_some(&mut response, deadline.min(Instant::now() + BODY_PATIENCE)).await;
                    if whole && !announces_forbidden_body(response.status(), response.headers()) {
                        self.pool = Some(pool);
                    }
                    return Ok(Outcome::answered(response.status().as_u16(), body, retry_after(response.headers())));
                }
                Ok(Err(error)) => error,
                Err(_) => return Err(Fault::failed(ErrorCode::Timeout, "the receiver did not answer within 10 s")),
            };
            // A kept connection that died in silence was most likely closed as idle. With the pool
            // gone, the next round dials, so this repeats once at most.
            if self.trace.dialled.get() || self.trace.heard.get() {
                return self.explain(error);
            }
            if !matches!(
                error,
                SendRequestError::Connect(_) | SendRequestError::Send(_) | SendRequestError::Response(_)
            ) {
                return self.explain(error);
            }
        }
    }

    fn post(&self, pool: &awc::Client, request: &Request) -> awc::SendClientRequest {
        let mut post = pool.post(self.uri.clone());
        // Each family of receivers has seen its own spelling, and some compare it exactly.
        if !self.route.subscription.rules.format.has_standard_signature() {
            post = post.camel_case();
        }
        for (name, value) in self.headers.iter().chain(&request.headers) {
            post.headers_mut().insert(name.clone(), value.clone());
        }
        post.send_body(request.body.clone())
    }

    fn new_pool(&self) -> awc::Client {
        let (route, trace) = (self.route.clone(), self.trace.clone());
        let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
            let (route, trace) = (route.clone(), trace.clone());
            Box::pin(async move {
                trace.dialled.set(true);
                match route.connect().await {
                    Ok(socket) => Ok(Connection::new(info.request().clone(), Link::new(socket, trace))),
                    Err(fault) => {
                        trace.dial_fault.replace(Some(fault));
                        Err(DialError::Unresolved)
                    }
                }
            })
        });
        // The one deadline is ours; awc's own only has to come later.
        let connector = awc::Connector::new().connector(dial).timeout(2 * REQUEST_DEADLINE);
        awc::Client::builder().connector(connector).disable_redirects().disable_timeout().no_default_headers().finish()
    }

    fn explain(&self, error: SendRequestError) -> Result<Outcome, Fault> {
        if let Some(fault) = self.trace.dial_fault.take() {
            return Err(fault);
        }
        Err(match (error, self.trace.status.get()) {
            (SendRequestError::Send(error), _) => broken(&error, "the request could not be sent"),
            (SendRequestError::Response(ParseError::Io(error)), _) => broken(&error, "the answer could not be read"),
            (
                SendRequestError::Connect(ConnectError::Disconnected)
                | SendRequestError::Response(ParseError::Incomplete),
                _,
            ) => Fault::failed(ErrorCode::Network, "the receiver closed the connection without an answer"),
            // The status is the answer, even if awc cannot make sense of the headers after it.
            (SendRequestError::Response(_), Some(status)) => return Ok(Outcome::answered(status, Bytes::new(), None)),
            (error, _) => Fault::Internal(format!("the HTTP client failed: {error}")),
        })
    }
}

/// The start of a body, and whether that was all of it.
async fn read_some<E>(
    body: &mut (impl futures_util::Stream<Item = Result<Bytes, E>> + Unpin),
    until: Instant,
) -> (Bytes, bool) {
    let mut kept = BytesMut::new();
    while kept.len() < MAX_RESPONSE_BYTES {
        match timeout_at(until, body.next()).await {
            Ok(Some(Ok(chunk))) => kept.extend_from_slice(&chunk[..chunk.len().min(MAX_RESPONSE_BYTES - kept.len())]),
            Ok(None) => return (kept.freeze(), true),
            Ok(Some(Err(_))) | Err(_) => break,
        }
    }
    (kept.freeze(), false)
}

/// Such a body is not read, and could be taken for the next answer.
fn announces_forbidden_body(status: StatusCode, headers: &HeaderMap) -> bool {
    matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
        && (headers.contains_key(header::TRANSFER_ENCODING)
            || headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0"))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
