//! An HTTP client for one URL of one subscription, with one request out at a time. A connection is used again only after
//! a whole request and a whole, clean answer.

use std::rc::Rc;
use std::time::Duration;

use actix_tls::connect::{ConnectError as DialError, ConnectInfo, Connection};
use actix_web::error::ParseError;
use awc::error::{ConnectError, SendRequestError};
use awc::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use awc::http::{StatusCode, Uri};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::format::Request;
use super::link::{Link, Trace};
use super::route::Route;
use super::{Fault, retry_after};
use crate::clock;
use crate::model::attempt::{ErrorCode, LONGEST_TIMEOUT};
use crate::model::receiver_url::ReceiverUrl;

const USER_AGENT: &str = concat!("Hookrail/", env!("CARGO_PKG_VERSION"));
/// A receiver that took some of a request this shortly before the deadline was still reading it.
const STILL_READING: Duration = Duration::from_secs(1);

/// How much of an answer's body is read, and how long it is waited for if not until the deadline.
#[derive(Clone, Copy)]
pub struct BodyWanted {
    pub bytes: usize,
    pub patience: Option<Duration>,
}

pub struct Answer {
    pub status: u16,
    /// Its start.
    pub body: Bytes,
    pub retry_after: Option<Duration>,
}

impl Answer {
    fn of_status(status: u16) -> Self {
        Self { status, body: Bytes::new(), retry_after: None }
    }
}

pub struct Client {
    route: Rc<Route>,
    url: Rc<ReceiverUrl>,
    trace: Rc<Trace>,
    uri: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    wanted: BodyWanted,
    /// Holds the kept connection, if there is one.
    pool: Option<awc::Client>,
}

impl Client {
    pub(super) fn new<'a>(
        route: &Rc<Route>,
        url: &'a ReceiverUrl,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        wanted: BodyWanted,
    ) -> Result<Self, Fault> {
        let unsendable = || Fault::failed(ErrorCode::Network, "the URL or a header cannot be sent in an HTTP request");
        // The route knows where to connect and does TLS itself; awc learns only the request line.
        let uri = format!("http://receiver{}", url.path_and_query()).parse().map_err(|_| unsendable())?;
        // Some firewalls refuse a request that has no Accept.
        let ours = [("host", url.authority()), ("user-agent", USER_AGENT), ("accept", "*/*")];
        let headers =
            ours.into_iter().chain(headers).map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let headers = headers.collect::<Option<_>>().ok_or_else(unsendable)?;
        Ok(Self {
            route: route.clone(),
            url: Rc::new(url.clone()),
            trace: Rc::default(),
            uri,
            headers,
            wanted,
            pool: None,
        })
    }

    pub(super) fn goes_by(&self, route: &Rc<Route>) -> bool {
        Rc::ptr_eq(&self.route, route)
    }

    pub(super) async fn send(&mut self, request: &Request, deadline: Instant) -> Result<Answer, Fault> {
        match self.exchange(request, deadline).await {
            Err(fault) => Err(Box::pin(self.route.blame(fault, &self.trace)).await),
            answer => answer,
        }
    }

    /// With the pool gone, a second round dials. So this repeats once at most.
    async fn exchange(&mut self, request: &Request, deadline: Instant) -> Result<Answer, Fault> {
        loop {
            self.trace.reset(deadline);
            let pool = self.pool.take().unwrap_or_else(|| self.new_pool());
            let (ended, was_kept) = (timeout_at(deadline, self.post(&pool, request)).await, !self.trace.dialled.get());
            match ended {
                // That is how some servers close an idle connection.
                Ok(Ok(response)) if was_kept && response.status() == StatusCode::REQUEST_TIMEOUT => {}
                Ok(Ok(mut response)) => {
                    let until =
                        self.wanted.patience.map_or(deadline, |patience| deadline.min(Instant::now() + patience));
                    let (body, whole) = read_some(&mut response, self.wanted.bytes, until).await;
                    let (status, headers) = (response.status(), response.headers());
                    if whole && !self.trace.is_cut_short.get() && !announces_forbidden_body(status, headers) {
                        self.pool = Some(pool);
                    }
                    let retry_after = if status.is_success() { None } else { retry_after::read(headers, clock::now()) };
                    return Ok(Answer { status: status.as_u16(), body, retry_after });
                }
                // A kept connection that died in silence was most likely closed as idle.
                Ok(Err(SendRequestError::Connect(_) | SendRequestError::Send(_) | SendRequestError::Response(_)))
                    if was_kept && !self.trace.heard.get() => {}
                Ok(Err(error)) => return self.explain(error),
                Err(_) => return self.explain_timeout(),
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
        let shared = (self.route.clone(), self.url.clone(), self.trace.clone());
        let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
            let (route, url, trace) = shared.clone();
            Box::pin(async move {
                trace.dialled.set(true);
                match route.dial(&url, &trace).await {
                    Ok(socket) => Ok(Connection::new(info.request().clone(), Link::new(socket, trace))),
                    Err(fault) => {
                        trace.dial_fault.replace(Some(fault));
                        Err(DialError::Unresolved)
                    }
                }
            })
        });
        // The one deadline is ours; awc's own only has to come later.
        let connector = awc::Connector::new().connector(dial).timeout(2 * LONGEST_TIMEOUT.0);
        awc::Client::builder().connector(connector).disable_redirects().disable_timeout().no_default_headers().finish()
    }

    fn explain_timeout(&self) -> Result<Answer, Fault> {
        let was_still_reading = self.trace.taken_after_answer.get().is_some_and(|at| at.elapsed() < STILL_READING);
        match self.trace.status.get() {
            // It has answered, and does not want the rest of the request.
            Some(status) if self.trace.taken_after_answer.get().is_some() && !was_still_reading => {
                Ok(Answer::of_status(status))
            }
            _ => Err(self.route.explain_timeout(self.trace.stage.get())),
        }
    }

    fn explain(&self, error: SendRequestError) -> Result<Answer, Fault> {
        if let Some(fault) = self.trace.dial_fault.take() {
            return Err(fault);
        }
        Err(match (error, self.trace.status.get()) {
            (SendRequestError::Send(error), _) => self.route.broken(&error, "the request could not be sent"),
            (SendRequestError::Response(ParseError::Io(error)), None) => {
                self.route.broken(&error, "the answer could not be read")
            }
            // The status is the answer, even if awc cannot make sense of the headers after it.
            (SendRequestError::Response(error), Some(status))
                if !matches!(error, ParseError::Io(_) | ParseError::Incomplete) =>
            {
                return Ok(Answer::of_status(status));
            }
            (SendRequestError::Connect(ConnectError::Disconnected) | SendRequestError::Response(_), _) => {
                Fault::failed(ErrorCode::Network, "the receiver closed the connection without an answer")
            }
            (error, _) => Fault::Internal(format!("the HTTP client failed: {error}")),
        })
    }
}

/// The start of a body, and whether that was all of it.
async fn read_some<E>(
    body: &mut (impl futures_util::Stream<Item = Result<Bytes, E>> + Unpin),
    most: usize,
    until: Instant,
) -> (Bytes, bool) {
    let mut kept = BytesMut::new();
    while kept.len() < most {
        match timeout_at(until, body.next()).await {
            Ok(Some(Ok(chunk))) => kept.extend_from_slice(&chunk[..chunk.len().min(most - kept.len())]),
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
