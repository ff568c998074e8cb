//! An HTTP client for one URL of one subscription, with one request in flight at a time. A connection is reused only
//! after a request was sent in full and its response was read in full without error.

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

use super::dialer::Dialer;
use super::format::HttpRequest;
use super::watched_stream::{RequestTrace, WatchedStream};
use super::{SendError, retry_after};
use crate::clock;
use crate::model::attempt::LONGEST_TIMEOUT;
use crate::model::failure::{ClientCertificate, IoStep, RequestFailure, TlsFailure};
use crate::model::receiver_url::ReceiverUrl;

const USER_AGENT: &str = concat!("Hookrail/", env!("CARGO_PKG_VERSION"));
/// A receiver that accepted request bytes within this time before the deadline counts as still reading the request.
const STILL_READING_WINDOW: Duration = Duration::from_secs(1);
/// Under TLS 1.3 a server may not ask late unless the client offered that, so only its error page shows the cause.
const APACHE_POST_HANDSHAKE_ERROR: &str = "Cannot perform Post-Handshake Authentication";

/// Limits on reading a response body.
#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub bytes: usize,
    /// How long to wait for the body. `None` means until the request's deadline.
    pub max_wait: Option<Duration>,
}

pub struct Response {
    pub status: u16,
    /// The start of the body, up to [`BodyLimits::bytes`].
    pub body: Bytes,
    pub retry_after: Option<Duration>,
}

impl Response {
    fn from_status(status: u16) -> Self {
        Self { status, body: Bytes::new(), retry_after: None }
    }
}

pub struct HttpClient {
    dialer: Rc<Dialer>,
    url: Rc<ReceiverUrl>,
    trace: Rc<RequestTrace>,
    uri: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    body_limits: BodyLimits,
    /// The awc client that holds the keep-alive connection, if there is one.
    pool: Option<awc::Client>,
}

impl HttpClient {
    /// The client of a token server is made here too. Headers that only the receiver gets come from
    /// `EndpointSession::new_client`.
    pub(super) fn new<'a>(
        dialer: &Rc<Dialer>,
        url: &'a ReceiverUrl,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body_limits: BodyLimits,
    ) -> Result<Self, SendError> {
        let unsendable = || SendError::failed(RequestFailure::Unsendable);
        // The dialer chooses the address and does TLS, so awc needs only the path and query.
        let uri = format!("http://receiver{}", url.path_and_query()).parse().map_err(|_| unsendable())?;
        // Some firewalls refuse a request that has no Accept.
        let default_headers = [("host", url.authority()), ("user-agent", USER_AGENT), ("accept", "*/*")];
        let headers = default_headers
            .into_iter()
            .chain(headers)
            .map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let headers = headers.collect::<Option<_>>().ok_or_else(unsendable)?;
        Ok(Self {
            dialer: dialer.clone(),
            url: Rc::new(url.clone()),
            trace: Rc::default(),
            uri,
            headers,
            body_limits,
            pool: None,
        })
    }

    pub(super) fn uses_dialer(&self, dialer: &Rc<Dialer>) -> bool {
        Rc::ptr_eq(&self.dialer, dialer)
    }

    pub(super) async fn send(&mut self, request: &HttpRequest, deadline: Instant) -> Result<Response, SendError> {
        let result = self.exchange(request, deadline).await;
        if self.was_asked_for_certificate_late(&result) {
            return Err(SendError::failed(TlsFailure::CertificateAskedForLate));
        }
        match result {
            Err(error) => Err(Box::pin(self.dialer.attribute_fault(error, &self.trace)).await),
            response => response,
        }
    }

    /// Whether the request failed because the server wants a client certificate for some paths only. It then asks once
    /// it has read the request, and rustls can answer that in neither version of TLS.
    fn was_asked_for_certificate_late(&self, result: &Result<Response, SendError>) -> bool {
        let renegotiates = self.trace.was_asked_to_renegotiate.get();
        match result {
            Err(SendError::Failed(_)) => renegotiates,
            Ok(Response { status: 403, body, .. }) => {
                renegotiates || String::from_utf8_lossy(body).contains(APACHE_POST_HANDSHAKE_ERROR)
            }
            _ => false,
        }
    }

    /// Sends the request, and repeats it if a reused connection turns out to be stale. The repeat opens a new
    /// connection, so there is at most one.
    async fn exchange(&mut self, request: &HttpRequest, deadline: Instant) -> Result<Response, SendError> {
        loop {
            self.trace.reset(deadline);
            let pool = self.pool.take().unwrap_or_else(|| self.new_pool());
            let ended = timeout_at(deadline, self.post(&pool, request)).await;
            let was_reused = !self.trace.is_new_connection.get();
            match ended {
                // Some servers send a 408 when they close an idle connection.
                Ok(Ok(response)) if was_reused && response.status() == StatusCode::REQUEST_TIMEOUT => {}
                Ok(Ok(mut response)) => {
                    let until =
                        self.body_limits.max_wait.map_or(deadline, |max_wait| deadline.min(Instant::now() + max_wait));
                    let (body, whole) = read_body_prefix(&mut response, self.body_limits.bytes, until).await;
                    let status = response.status();
                    let headers = response.headers();
                    if whole && !self.trace.is_request_truncated.get() && !announces_forbidden_body(status, headers) {
                        self.pool = Some(pool);
                    }
                    let retry_after =
                        if status.is_success() { None } else { retry_after::read(headers, clock::local()) };
                    return Ok(Response { status: status.as_u16(), body, retry_after });
                }
                // A reused connection that ended without a byte of response was most likely closed for being idle.
                Ok(Err(SendRequestError::Connect(_) | SendRequestError::Send(_) | SendRequestError::Response(_)))
                    if was_reused && !self.trace.has_received_bytes.get() => {}
                Ok(Err(error)) => return self.handle_error(error),
                Err(_) => return self.explain_timeout(),
            }
        }
    }

    fn post(&self, pool: &awc::Client, request: &HttpRequest) -> awc::SendClientRequest {
        let mut post = pool.post(self.uri.clone());
        if self.dialer.subscription.rules.format.spec().capitalizes_headers {
            post = post.camel_case();
        }
        for (name, value) in self.headers.iter().chain(&request.headers) {
            post.headers_mut().insert(name.clone(), value.clone());
        }
        post.send_body(request.body.clone())
    }

    fn new_pool(&self) -> awc::Client {
        let shared = (self.dialer.clone(), self.url.clone(), self.trace.clone());
        let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
            let (dialer, url, trace) = shared.clone();
            Box::pin(async move {
                trace.is_new_connection.set(true);
                match dialer.dial(&url, &trace).await {
                    Ok(socket) => Ok(Connection::new(info.request().clone(), WatchedStream::new(socket, trace))),
                    Err(error) => {
                        trace.dial_fault.replace(Some(error));
                        Err(DialError::Unresolved)
                    }
                }
            })
        });
        // The request's deadline covers connecting, so awc's connect timeout only has to be longer than any deadline.
        let connector = awc::Connector::new().connector(dial).timeout(2 * LONGEST_TIMEOUT.0);
        awc::Client::builder().connector(connector).disable_redirects().disable_timeout().no_default_headers().finish()
    }

    fn explain_timeout(&self) -> Result<Response, SendError> {
        let was_still_reading =
            self.trace.last_write_after_response.get().is_some_and(|at| at.elapsed() < STILL_READING_WINDOW);
        match self.trace.status.get() {
            // The receiver answered early and then stopped reading the request, so its status is the outcome.
            Some(status) if self.trace.last_write_after_response.get().is_some() && !was_still_reading => {
                Ok(Response::from_status(status))
            }
            _ => Err(self.dialer.explain_timeout(self.trace.stage.get())),
        }
    }

    fn handle_error(&self, error: SendRequestError) -> Result<Response, SendError> {
        if let Some(dial_error) = self.trace.dial_fault.take() {
            return Err(dial_error);
        }
        Err(match (error, self.trace.status.get()) {
            (SendRequestError::Send(error), _) => self.dialer.explain_io_error(&error, IoStep::Send),
            (SendRequestError::Response(ParseError::Io(error)), None) => {
                self.dialer.explain_io_error(&error, IoStep::Receive)
            }
            // A valid status line decides the outcome, even if awc cannot parse the headers after it.
            (SendRequestError::Response(error), Some(status))
                if !matches!(error, ParseError::Io(_) | ParseError::Incomplete) =>
            {
                return Ok(Response::from_status(status));
            }
            (SendRequestError::Connect(ConnectError::Disconnected) | SendRequestError::Response(_), _) => {
                SendError::failed(RequestFailure::Closed { client_certificate: ClientCertificate::NotAskedFor })
            }
            (error, _) => SendError::Internal(format!("the HTTP client failed: {error}")),
        })
    }
}

/// Reads up to `max_bytes` of a body. Also returns whether the body was read to its end.
async fn read_body_prefix<E>(
    body: &mut (impl futures_util::Stream<Item = Result<Bytes, E>> + Unpin),
    max_bytes: usize,
    until: Instant,
) -> (Bytes, bool) {
    let mut kept = BytesMut::new();
    while kept.len() < max_bytes {
        match timeout_at(until, body.next()).await {
            Ok(Some(Ok(chunk))) => kept.extend_from_slice(&chunk[..chunk.len().min(max_bytes - kept.len())]),
            Ok(None) => return (kept.freeze(), true),
            Ok(Some(Err(_))) | Err(_) => break,
        }
    }
    (kept.freeze(), false)
}

/// Whether a 204 or 304 response announces a body. awc does not read that body, so on a reused connection it could be
/// mistaken for the next response.
fn announces_forbidden_body(status: StatusCode, headers: &HeaderMap) -> bool {
    matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
        && (headers.contains_key(header::TRANSFER_ENCODING)
            || headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0"))
}
