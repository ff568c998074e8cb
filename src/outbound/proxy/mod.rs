//! The operator's HTTP proxy, and tunnels through it by CONNECT (RFC 9110, section 9.3.6).

mod settings;

use std::net::IpAddr;
use std::sync::PoisonError;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use url::Host;

pub use self::settings::{NoProxy, ProxyUrl};
use super::resolver::{Resolver, known_addresses};
use super::{SendError, tcp};
use crate::model::failure::{ProxyFault, RequestFailure, TunnelFailure};

const MAX_HEAD_BYTES: usize = 16 << 10;
/// A proxy that does not answer [`PROBE`] within this time counts as down.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const REJECTION_TIMEOUT: Duration = Duration::from_millis(500);
const CHECK_CACHE_TIME: Duration = Duration::from_secs(1);
/// A request without a destination, which no proxy can forward. A working proxy answers it with an error status.
const PROBE: &str = "CONNECT HTTP/1.1\r\n";

pub struct Proxy {
    url: ProxyUrl,
    exceptions: NoProxy,
    /// Whether the proxy resolves and filters host names itself. This never applies to tenants' URLs.
    pub(super) resolves: bool,
    /// The last two destinations that the proxy opened a tunnel to, newest first.
    recent_targets: std::sync::Mutex<[Option<String>; 2]>,
    /// The time and result of the last `check_serves_others`. The holder of the lock runs the check, and other callers
    /// wait for its result.
    last_check: tokio::sync::Mutex<Option<(Instant, Result<bool, SendError>)>>,
}

impl PartialEq for Proxy {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.exceptions, self.resolves) == (&other.url, &other.exceptions, other.resolves)
    }
}

/// The head of a proxy's response.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    status: u16,
    /// Whether it asks for credentials. A 407 does so only with `Proxy-Authenticate`; smokescreen sends one without
    /// that to deny a destination. tinyproxy answers wrong credentials with 401.
    wants_credentials: bool,
}

fn connect_to(target: &str) -> String {
    format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n")
}

impl Proxy {
    pub fn new(url: ProxyUrl, exceptions: NoProxy, resolves: bool) -> Self {
        Self { url, exceptions, resolves, recent_targets: Default::default(), last_check: Default::default() }
    }

    pub(super) fn exempts_name(&self, name: &str) -> bool {
        let is_within = |rest: &str| rest.is_empty() || rest.ends_with('.');
        let name = name.trim_end_matches('.');
        self.exceptions
            .domains
            .iter()
            .any(|domain| domain.is_empty() || name.strip_suffix(domain).is_some_and(is_within))
    }

    /// Whether all of `addresses` bypass the proxy. Loopback addresses bypass a proxy on another machine, which would
    /// connect to itself.
    pub(super) fn exempts_addresses(&self, addresses: &[IpAddr]) -> bool {
        let is_loopback = |address: &IpAddr| address.to_canonical().is_loopback();
        let is_remote = !known_addresses(&self.host()).is_some_and(|own| own.iter().all(is_loopback));
        addresses
            .iter()
            .all(|it| self.exceptions.networks.contains(it.to_canonical()) || (is_remote && is_loopback(it)))
    }

    fn host(&self) -> Host<&str> {
        match &self.url.host {
            Host::Domain(name) => Host::Domain(name),
            Host::Ipv4(address) => Host::Ipv4(*address),
            Host::Ipv6(address) => Host::Ipv6(*address),
        }
    }

    /// Sends `start`, a request line with any headers, and returns the connection and the answer. The answer is `None`
    /// if there was no HTTP response.
    async fn send_request(
        &self,
        resolver: &Resolver,
        start: &str,
        deadline: Instant,
    ) -> Result<(TcpStream, Option<Answer>), SendError> {
        let open =
            async { tcp::connect(&resolver.addresses(self.host(), deadline).await?, self.url.port, deadline).await };
        let mut stream = open.await.map_err(SendError::for_proxy)?;
        let credentials = self.url.credentials.as_ref().map(|it| format!("Proxy-Authorization: {}\r\n", it.expose()));
        let sent = stream.write_all(format!("{start}{}\r\n", credentials.unwrap_or_default()).as_bytes()).await;
        let answer = if sent.is_ok() { read_answer(&mut stream).await } else { None };
        Ok((stream, answer))
    }

    /// Returns the error for an answer that rejects this worker as a whole, and not just one destination.
    fn worker_rejected(&self, Answer { status, wants_credentials }: Answer) -> SendError {
        SendError::Proxy(match status {
            _ if wants_credentials && self.url.credentials.is_some() => ProxyFault::RefusesCredentials { status },
            _ if wants_credentials => ProxyFault::WantsCredentials { status },
            405 | 501 => ProxyFault::RefusesConnect { status },
            _ => ProxyFault::RefusesWorker { status },
        })
    }

    /// Opens a tunnel to `target`, which is `host:port`.
    pub(super) async fn tunnel(
        &self,
        resolver: &Resolver,
        target: &str,
        deadline: Instant,
    ) -> Result<TcpStream, SendError> {
        let failure = match self.send_request(resolver, &connect_to(target), deadline).await? {
            (stream, Some(Answer { status: 200..300, .. })) => {
                let mut recent_targets = self.recent_targets.lock().unwrap_or_else(PoisonError::into_inner);
                if recent_targets[0].as_deref() != Some(target) {
                    recent_targets.rotate_right(1);
                    recent_targets[0] = Some(target.into());
                }
                return Ok(stream);
            }
            (_, Some(Answer { status: status @ (500 | 502..), .. })) => TunnelFailure::Unreachable { status },
            (_, Some(answer @ Answer { status, .. })) => {
                if self.check_serves_others(resolver, target).await? {
                    TunnelFailure::Refused { status }
                } else if answer.wants_credentials || matches!(status, 405 | 501) {
                    return Err(self.worker_rejected(answer));
                } else {
                    self.check(resolver).await?;
                    TunnelFailure::RefusedOrWorkerRefused { status }
                }
            }
            (_, None) => {
                self.check(resolver).await?;
                TunnelFailure::Dropped
            }
        };
        Err(SendError::failed(RequestFailure::Tunnel(failure)))
    }

    /// Finds out whether the proxy rejected only the destination `refused`, or rejects this worker. The status cannot
    /// tell: Squid answers 407 for some destinations, and 403 to an unknown client.
    ///
    /// So this opens a tunnel to a destination that worked before, and sends nothing through it. Returns `false` if
    /// there is no such destination, and an error if the proxy rejects that one too.
    async fn check_serves_others(&self, resolver: &Resolver, refused: &str) -> Result<bool, SendError> {
        let mut last_check = self.last_check.lock().await;
        if let Some((_, recent)) = last_check.as_ref().filter(|(at, _)| at.elapsed() < CHECK_CACHE_TIME) {
            return recent.clone();
        }
        let recent_targets = self.recent_targets.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Some(other) = recent_targets.into_iter().flatten().find(|other| other != refused) else { return Ok(false) };
        // A rejection comes at once, so a timeout means that the proxy is trying to connect.
        let deadline = Instant::now() + REJECTION_TIMEOUT;
        let found = match timeout_at(deadline, self.send_request(resolver, &connect_to(&other), deadline)).await {
            Ok(Ok((_, Some(answer @ Answer { status: 400..=499 | 501, .. })))) => Err(self.worker_rejected(answer)),
            Ok(Err(error)) => Err(error),
            Ok(Ok(_)) | Err(_) => Ok(true),
        };
        *last_check = Some((Instant::now(), found.clone()));
        found
    }

    /// Fails if the proxy is down or unresponsive. Returns its answer to [`PROBE`], or `None` if it closes the
    /// connection.
    pub(super) async fn probe(&self, resolver: &Resolver) -> Result<Option<Answer>, SendError> {
        let deadline = Instant::now() + PROBE_TIMEOUT;
        let send_request = async || {
            let asked = timeout_at(deadline, self.send_request(resolver, PROBE, deadline)).await;
            Ok(asked.map_err(|_| SendError::Proxy(ProxyFault::NoAnswer))??.1)
        };
        match send_request().await? {
            // A proxy that is shutting down may still accept one connection, so ask again.
            None => send_request().await,
            answer => Ok(answer),
        }
    }

    /// Checks that the proxy speaks HTTP and does not reject every request from this worker.
    pub async fn check(&self, resolver: &Resolver) -> Result<(), SendError> {
        match self.probe(resolver).await? {
            Some(answer @ Answer { status: 401 | 403 | 407, .. }) => Err(self.worker_rejected(answer)),
            Some(_) => Ok(()),
            None => Err(SendError::Proxy(ProxyFault::NotHttp)),
        }
    }
}

/// Reads the proxy's response head. This cannot consume bytes of the tunnel, because the receiver sends nothing until
/// the worker has.
async fn read_answer(stream: &mut TcpStream) -> Option<Answer> {
    let mut bytes = Vec::with_capacity(512);
    while bytes.len() < MAX_HEAD_BYTES && stream.read_buf(&mut bytes).await.ok()? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        if head.parse(&bytes).ok()?.is_complete() {
            let status = head.code?;
            let challenges = head.headers.iter().any(|header| header.name.eq_ignore_ascii_case("proxy-authenticate"));
            return Some(Answer { status, wants_credentials: status == 401 || (status == 407 && challenges) });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, exceptions: &str) -> Proxy {
        Proxy::new(url.parse().unwrap(), exceptions.parse().unwrap(), false)
    }

    #[test]
    fn an_exception_covers_its_own_names_and_addresses_only() {
        let far = proxy("http://proxy.example:3128", " Corp.example, .a.example,*.b.example 10.20.0.0/16,192.168.1.1,");
        let names =
            ["corp.example", "x.corp.example.", "a.example", "x.b.example", "notcorp.example", "corp.example.evil"];
        assert_eq!(names.map(|name| far.exempts_name(name)), [true, true, true, true, false, false]);
        let exempts = |proxy: &Proxy, list: &str| {
            proxy.exempts_addresses(&Vec::from_iter(list.split(' ').map(|it| it.parse().unwrap())))
        };
        assert_eq!(
            ["10.20.0.1", "192.168.1.1", "::1", "10.21.0.1", "10.20.0.1 8.8.8.8"].map(|it| exempts(&far, it)),
            [true, true, true, false, false]
        );
        assert!(!exempts(&proxy("http://localhost:3128", ""), "127.0.0.1"));
        assert!(exempts(&proxy("http://a", "*"), "8.8.8.8") && proxy("http://a", "*").exempts_name("any.example"));
        assert!(
            ["a.example:443", "10.2/16", "a.*.example", "10.2"].iter().all(|wrong| wrong.parse::<NoProxy>().is_err())
        );
    }

    #[test]
    fn a_wrong_url_is_not_repeated() {
        for wrong in ["hunter2:3128", "socks5://u:hunter2@a", "http://u:hunter2/x@a", "http://u:1#hunter2@a"] {
            assert!(wrong.parse::<ProxyUrl>().is_err_and(|problem| !problem.contains("hunter2")), "{wrong}");
        }
    }
}
