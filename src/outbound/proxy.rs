//! The operator's HTTP proxy, and tunnels through it by CONNECT (RFC 9110, section 9.3.6).

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

use super::guard::AllowList;
use super::resolver::{Resolver, known_addresses};
use super::{Fault, tcp};
use crate::model::attempt::ErrorCode;
use crate::model::secret::Secret;

const MAX_HEAD_BYTES: usize = 16 << 10;
const TIME_TO_SHOW_LIFE: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub struct Proxy {
    pub url: ProxyUrl,
    pub exceptions: NoProxy,
    /// It is given the names of the operator's URLs, and filters them itself.
    pub resolves: bool,
}

#[derive(PartialEq)]
pub struct ProxyUrl {
    host: Host,
    port: u16,
    /// The value of `Proxy-Authorization`.
    credentials: Option<Secret>,
}

impl FromStr for ProxyUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like http://proxy.example.com:3128 or http://user:password@proxy.example.com:3128; \
                            in the password, write / as %2F, ? as %3F and # as %23";
        let url =
            Url::parse(text).ok().filter(|url| url.scheme() == "http" && &url[url::Position::BeforePath..] == "/");
        let url = url.ok_or(FORM)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        let credentials = Secret::basic(&decode(url.username()), &decode(url.password().unwrap_or_default()));
        let (host, port) = url.host().zip(url.port_or_known_default()).ok_or(FORM)?;
        Ok(Self { host: host.to_owned(), port, credentials: has_credentials.then_some(credentials) })
    }
}

/// The destinations that are reached without the proxy.
#[derive(Default, PartialEq)]
pub struct NoProxy {
    /// Each stands for the names below it too. An empty one stands for all.
    domains: Vec<String>,
    networks: AllowList,
}

impl FromStr for NoProxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut domains, mut networks) = (Vec::new(), Vec::new());
        for entry in text.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let name = entry.trim_start_matches('*').trim_matches('.');
            match (entry, Host::parse(name)) {
                ("*", _) => _ = (domains.push(String::new()), networks.push("0.0.0.0/0,::/0")),
                _ if entry.parse::<AllowList>().is_ok() => networks.push(entry),
                (_, Ok(Host::Domain(name))) if !name.contains('*') => domains.push(name),
                _ => {
                    return Err(format!(
                        "has {entry:?}, which is neither a name such as example.com, with no port, nor a network such as 10.20.0.0/16"
                    ));
                }
            }
        }
        Ok(Self { domains, networks: networks.join(",").parse()? })
    }
}

impl Proxy {
    pub(super) fn exempts_name(&self, name: &str) -> bool {
        let is_within = |rest: &str| rest.is_empty() || rest.ends_with('.');
        let name = name.trim_end_matches('.');
        self.exceptions
            .domains
            .iter()
            .any(|domain| domain.is_empty() || name.strip_suffix(domain).is_some_and(is_within))
    }

    /// A proxy on another machine would take a loopback address for its own.
    pub(super) fn exempts_addresses(&self, addresses: &[IpAddr]) -> bool {
        let is_loopback = |address: &IpAddr| address.to_canonical().is_loopback();
        let is_elsewhere = !known_addresses(&self.host()).is_some_and(|own| own.iter().all(is_loopback));
        addresses
            .iter()
            .all(|it| self.exceptions.networks.contains(it.to_canonical()) || (is_elsewhere && is_loopback(it)))
    }

    fn host(&self) -> Host<&str> {
        match &self.url.host {
            Host::Domain(name) => Host::Domain(name),
            Host::Ipv4(address) => Host::Ipv4(*address),
            Host::Ipv6(address) => Host::Ipv6(*address),
        }
    }

    /// Sends a request's first line and headers, and returns the connection and the status. `None` is no HTTP answer.
    async fn ask(
        &self,
        resolver: &Resolver,
        start: &str,
        deadline: Instant,
    ) -> Result<(TcpStream, Option<u16>), Fault> {
        let open =
            async { tcp::connect(&resolver.addresses(self.host(), deadline).await?, self.url.port, deadline).await };
        let mut stream = open.await.map_err(|fault| match fault {
            Fault::Failed(failure) => Fault::Proxy(failure.reason),
            ours => ours,
        })?;
        let credentials = self.url.credentials.as_ref().map(|it| format!("Proxy-Authorization: {}\r\n", it.expose()));
        let sent = stream.write_all(format!("{start}{}\r\n", credentials.unwrap_or_default()).as_bytes()).await;
        let status = if sent.is_ok() { read_status(&mut stream).await } else { None };
        match status {
            // tinyproxy answers wrong credentials with 401.
            Some(status @ (401 | 407)) if self.url.credentials.is_some() => {
                Err(Fault::Proxy(format!("it refuses our credentials with {status}")))
            }
            Some(status @ (401 | 407)) => Err(Fault::Proxy(format!("it wants credentials, and answered {status}"))),
            status => Ok((stream, status)),
        }
    }

    /// `target` is a host and a port.
    pub(super) async fn tunnel(
        &self,
        resolver: &Resolver,
        target: &str,
        deadline: Instant,
    ) -> Result<TcpStream, Fault> {
        let reason =
            match self.ask(resolver, &format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"), deadline).await? {
                (stream, Some(200..300)) => return Ok(stream),
                (_, Some(status @ (405 | 501))) => {
                    return Err(Fault::Proxy(format!("it does not take CONNECT, and answered {status}")));
                }
                (_, Some(status @ 500..)) => format!("the proxy could not reach the receiver, and answered {status}"),
                (_, Some(status)) => format!("the proxy refuses this destination, and answered {status}"),
                (_, None) => {
                    self.check(resolver).await.map(|()| "the proxy dropped the request for this destination".into())?
                }
            };
        Err(Fault::failed(ErrorCode::Network, reason))
    }

    /// Whether it answers at all. Its silence about one destination may be that destination's, so this names none.
    pub async fn check(&self, resolver: &Resolver) -> Result<(), Fault> {
        let (start, deadline) =
            (format!("OPTIONS * HTTP/1.1\r\nHost: {}\r\n", self.url.host), Instant::now() + TIME_TO_SHOW_LIFE);
        match timeout_at(deadline, self.ask(resolver, &start, deadline)).await {
            Ok(Ok((_, Some(_)))) => Ok(()),
            Ok(Ok((_, None))) => Err(Fault::Proxy("it gives no HTTP answer".into())),
            Ok(Err(fault)) => Err(fault),
            Err(_) => Err(Fault::Proxy("it does not answer".into())),
        }
    }
}

/// The receiver says nothing before we have, so no byte of the tunnel is read with the head.
async fn read_status(stream: &mut TcpStream) -> Option<u16> {
    let mut bytes = Vec::with_capacity(512);
    while bytes.len() < MAX_HEAD_BYTES && stream.read_buf(&mut bytes).await.ok()? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        if head.parse(&bytes).ok()?.is_complete() {
            return head.code;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, exceptions: &str) -> Proxy {
        Proxy { url: url.parse().unwrap(), exceptions: exceptions.parse().unwrap(), resolves: false }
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
