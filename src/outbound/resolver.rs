//! Resolves host names asynchronously. A lookup takes no thread, so names that never resolve cannot delay other
//! lookups.
//!
//! As resolv.conf(5) specifies, name servers are tried in order, and the next is tried only if one fails or times out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use tokio::time::{Instant, timeout, timeout_at};
use url::Host;

use super::{SendError, resolv_conf};
use crate::model::failure::DnsFailure;

/// These cap the cache times, so that a retry soon sees a corrected DNS record whatever its TTL.
const MAX_POSITIVE_TTL: Duration = Duration::from_secs(30);
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(1);
/// How long to wait for the second address family once the first has answered. Some servers never answer AAAA queries,
/// and RFC 8305 suggests 50 ms. The wait for A records is longer, since many machines cannot reach IPv6 addresses.
const WAIT_FOR_IPV6: Duration = Duration::from_millis(50);
const WAIT_FOR_IPV4: Duration = Duration::from_millis(500);

/// Returns the addresses of a host that needs no lookup: an IP literal or `localhost`.
pub fn known_addresses(host: &Host<&str>) -> Option<Vec<IpAddr>> {
    match *host {
        Host::Ipv4(address) => Some(vec![address.into()]),
        Host::Ipv6(address) => Some(vec![address.into()]),
        // Plain HTTP is allowed to `localhost`, so DNS must not be able to point that name elsewhere.
        Host::Domain("localhost") => Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(_) => None,
    }
}

pub struct Resolver {
    /// One resolver for each name server. hickory's own pool would spend the whole timeout on an unresponsive first
    /// server.
    servers: Vec<TokioResolver>,
    server_timeout: Duration,
    hosts: Hosts,
}

/// A name server's answer for one address family.
enum DnsAnswer {
    Found(Vec<IpAddr>),
    NoSuchName,
    /// The name exists, but has no address of this family.
    Empty,
    Failed,
}

fn addresses_in(found: &Lookup) -> Vec<IpAddr> {
    found.answers().iter().filter_map(|record| record.data.ip_addr()).collect()
}

impl Resolver {
    /// Uses the name servers `given`, or those of `/etc/resolv.conf` if there are none.
    pub fn new(given: &[SocketAddr]) -> anyhow::Result<Self> {
        if given.is_empty() {
            let (config, options) = resolv_conf::read(Path::new("/etc/resolv.conf"))?;
            return Self::with_config(&config, options);
        }
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            for connection in &mut server.connections {
                connection.port = address.port();
            }
            server
        };
        Self::with_config(&ResolverConfig::from_name_servers(given.iter().map(server).collect()), Default::default())
    }

    pub(super) fn with_config(config: &ResolverConfig, mut options: ResolverOpts) -> anyhow::Result<Self> {
        options.positive_max_ttl = Some(MAX_POSITIVE_TTL);
        options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
        options.max_active_requests = u16::MAX.into();
        // `addresses` consults the hosts file itself. hickory would still ask DNS for the IPv6 address of a name that
        // has only an IPv4 address in that file.
        options.use_hosts_file = ResolveHosts::Never;
        let single_server_resolver = |server: &NameServerConfig| {
            let config =
                ResolverConfig::from_parts(config.domain().cloned(), config.search().into(), vec![server.clone()]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options.clone())
                .build()
        };
        let servers = config.name_servers().iter().map(single_server_resolver).collect::<Result<_, _>>()?;
        Ok(Self { servers, server_timeout: options.timeout, hosts: Hosts::from_system().unwrap_or_default() })
    }

    /// Returns the host's addresses, IPv4 first. `deadline` only divides the time among the name servers; the caller
    /// must enforce it.
    pub(super) async fn addresses(&self, host: Host<&str>, deadline: Instant) -> Result<Vec<IpAddr>, SendError> {
        if let Some(addresses) = known_addresses(&host) {
            return Ok(addresses);
        }
        let name = Name::from_ascii(host.to_string()).map_err(|_| SendError::failed(DnsFailure::InvalidName))?;
        let listed = [RecordType::A, RecordType::AAAA]
            .map(|kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let listed = Vec::from_iter(listed.iter().flatten().flat_map(addresses_in));
        if !listed.is_empty() {
            return Ok(listed);
        }
        for (earlier, server) in self.servers.iter().enumerate() {
            // An unresponsive server must leave a part of the time for each later server, and one part for the
            // request.
            let now = Instant::now();
            let later = (self.servers.len() - earlier - 1) as u32;
            let until =
                if later == 0 { deadline } else { now + self.server_timeout.min((deadline - now) / (later + 2)) };
            match timeout_at(until, query_both_families(server, &name)).await {
                Ok(DnsAnswer::Found(addresses)) => return Ok(addresses),
                Ok(DnsAnswer::NoSuchName | DnsAnswer::Empty) if earlier == 0 => {
                    return Err(SendError::failed(DnsFailure::NotFound));
                }
                Ok(DnsAnswer::NoSuchName | DnsAnswer::Empty) => {
                    return Err(SendError::failed(DnsFailure::NotFoundByLaterServer));
                }
                Ok(DnsAnswer::Failed) | Err(_) => {}
            }
        }
        // hickory does not report that it could not open a socket. Opening one here shows whether this machine has run
        // out of them.
        Err(match std::os::unix::net::UnixDatagram::unbound() {
            Ok(_) => SendError::failed(DnsFailure::NoAnswer),
            Err(error) => SendError::Internal(format!("cannot resolve the host name: {error}")),
        })
    }
}

/// Asks one server for both families at once.
async fn query_both_families(server: &TokioResolver, name: &Name) -> DnsAnswer {
    let lookup = async |kind| match server.lookup(name.clone(), kind).await.map(|found| addresses_in(&found)) {
        Ok(addresses) if addresses.is_empty() => DnsAnswer::Empty,
        Ok(addresses) => DnsAnswer::Found(addresses),
        Err(error) if error.is_nx_domain() => DnsAnswer::NoSuchName,
        Err(error) if error.is_no_records_found() => DnsAnswer::Empty,
        Err(_) => DnsAnswer::Failed,
    };
    let replies = match select(pin!(lookup(RecordType::A)), pin!(lookup(RecordType::AAAA))).await {
        Either::Left((ipv4 @ (DnsAnswer::Found(_) | DnsAnswer::NoSuchName), ipv6)) => {
            (ipv4, timeout(WAIT_FOR_IPV6, ipv6).await.unwrap_or(DnsAnswer::Failed))
        }
        Either::Right((ipv6 @ DnsAnswer::Found(_), ipv4)) => {
            (timeout(WAIT_FOR_IPV4, ipv4).await.unwrap_or(DnsAnswer::Failed), ipv6)
        }
        Either::Left((ipv4, ipv6)) => (ipv4, ipv6.await),
        // Some servers answer AAAA with "no such name" for a name that has an A (RFC 4074).
        Either::Right((ipv6, ipv4)) => (ipv4.await, ipv6),
    };
    match replies {
        (DnsAnswer::Found(ipv4), DnsAnswer::Found(ipv6)) => DnsAnswer::Found([ipv4, ipv6].concat()),
        (_, found @ DnsAnswer::Found(_)) | (DnsAnswer::Empty, found) | (found, _) => found,
    }
}
