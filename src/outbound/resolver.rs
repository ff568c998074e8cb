//! Names to addresses, without a thread a lookup: names that never resolve hold up no other.
//!
//! As resolv.conf(5) says, the name servers are asked in order, and the next only if one fails or stays silent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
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

use super::Fault;
use crate::model::attempt::ErrorCode;

/// A record that was just fixed should be seen by the next retry, whatever its time to live.
const REMEMBER_FOUND: Duration = Duration::from_secs(30);
const REMEMBER_MISSING: Duration = Duration::from_secs(1);
/// How long one family's answer waits for the other's. Some servers never answer AAAA, and RFC 8305 gives it this
/// long. A gets longer, since many machines cannot reach an IPv6 address.
const WAIT_FOR_IPV6: Duration = Duration::from_millis(50);
const WAIT_FOR_IPV4: Duration = Duration::from_millis(500);

/// The addresses of a host that needs no lookup.
pub fn known_addresses(host: &Host<&str>) -> Option<Vec<IpAddr>> {
    match *host {
        Host::Ipv4(address) => Some(vec![address.into()]),
        Host::Ipv6(address) => Some(vec![address.into()]),
        // Plain HTTP is allowed to this name, so it can mean nothing else.
        Host::Domain("localhost") => Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(_) => None,
    }
}

pub struct Resolver {
    /// One for each name server. A pool of hickory's would use its whole time on a silent first one.
    servers: Vec<TokioResolver>,
    patience: Duration,
    hosts: Hosts,
}

/// What a name server says of one family of addresses.
enum Reply {
    Found(Vec<IpAddr>),
    NoSuchName,
    /// The name has none of this family.
    Empty,
    Failed,
}

fn addresses_in(found: &Lookup) -> Vec<IpAddr> {
    found.answers().iter().filter_map(|record| record.data.ip_addr()).collect()
}

impl Resolver {
    /// Asks `given`, or else those of `/etc/resolv.conf`.
    pub fn new(given: &[SocketAddr]) -> anyhow::Result<Self> {
        let only = |servers: &[SocketAddr]| {
            let config = |server: &SocketAddr| {
                let mut config = NameServerConfig::udp_and_tcp(server.ip());
                config.connections.iter_mut().for_each(|connection| connection.port = server.port());
                config
            };
            (ResolverConfig::from_name_servers(servers.iter().map(config).collect()), ResolverOpts::default())
        };
        let (config, mut options) = match given {
            // As resolv.conf(5) has it: with no server named, the one on this machine.
            [] => hickory_resolver::system_conf::read_system_conf()
                .unwrap_or_else(|_| only(&[(Ipv4Addr::LOCALHOST, 53).into()])),
            given => only(given),
        };
        options.positive_max_ttl = Some(REMEMBER_FOUND);
        options.negative_max_ttl = Some(REMEMBER_MISSING);
        options.max_active_requests = u16::MAX.into();
        // It would ask DNS for the IPv6 address of a name that the hosts file gives an IPv4 one.
        options.use_hosts_file = ResolveHosts::Never;
        let alone = |server: &NameServerConfig| {
            let config =
                ResolverConfig::from_parts(config.domain().cloned(), config.search().into(), vec![server.clone()]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options.clone())
                .build()
        };
        let servers = config.name_servers().iter().map(alone).collect::<Result<_, _>>()?;
        Ok(Self { servers, patience: options.timeout, hosts: Hosts::from_system().unwrap_or_default() })
    }

    /// IPv4 first. The caller ends this at `deadline`.
    pub(super) async fn addresses(&self, host: Host<&str>, deadline: Instant) -> Result<Vec<IpAddr>, Fault> {
        if let Some(addresses) = known_addresses(&host) {
            return Ok(addresses);
        }
        let failed = |reason| Fault::failed(ErrorCode::Network, reason);
        let name = Name::from_ascii(host.to_string()).map_err(|_| failed("the host name is not valid"))?;
        let listed = [RecordType::A, RecordType::AAAA]
            .map(|kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let listed = Vec::from_iter(listed.iter().flatten().flat_map(addresses_in));
        if !listed.is_empty() {
            return Ok(listed);
        }
        for (earlier, server) in self.servers.iter().enumerate() {
            // A silent one leaves a share of the time for each later one, and one for the request.
            let (now, later) = (Instant::now(), (self.servers.len() - earlier - 1) as u32);
            let until = if later == 0 { deadline } else { now + self.patience.min((deadline - now) / (later + 2)) };
            match timeout_at(until, ask(server, &name)).await {
                Ok(Reply::Found(addresses)) => return Ok(addresses),
                Ok(Reply::NoSuchName | Reply::Empty) if earlier == 0 => {
                    return Err(failed("the host name was not found"));
                }
                Ok(Reply::NoSuchName | Reply::Empty) => {
                    return Err(failed(
                        "the host name could not be resolved: the first name server failed, and the next does not know it",
                    ));
                }
                Ok(Reply::Failed) | Err(_) => {}
            }
        }
        // The resolver does not pass on why it could not open a socket, so try to open one.
        Err(match std::os::unix::net::UnixDatagram::unbound() {
            Ok(_) => failed("the host name could not be resolved: no name server gave an answer"),
            Err(error) => Fault::Internal(format!("cannot resolve the host name: {error}")),
        })
    }
}

/// Asks one server for both families at once.
async fn ask(server: &TokioResolver, name: &Name) -> Reply {
    let lookup = async |kind| match server.lookup(name.clone(), kind).await.map(|found| addresses_in(&found)) {
        Ok(addresses) if addresses.is_empty() => Reply::Empty,
        Ok(addresses) => Reply::Found(addresses),
        Err(error) if error.is_nx_domain() => Reply::NoSuchName,
        Err(error) if error.is_no_records_found() => Reply::Empty,
        Err(_) => Reply::Failed,
    };
    let replies = match select(pin!(lookup(RecordType::A)), pin!(lookup(RecordType::AAAA))).await {
        Either::Left((four @ (Reply::Found(_) | Reply::NoSuchName), six)) => {
            (four, timeout(WAIT_FOR_IPV6, six).await.unwrap_or(Reply::Failed))
        }
        Either::Right((six @ Reply::Found(_), four)) => {
            (timeout(WAIT_FOR_IPV4, four).await.unwrap_or(Reply::Failed), six)
        }
        Either::Left((four, six)) => (four, six.await),
        // Some servers answer AAAA with "no such name" for a name that has an A (RFC 4074).
        Either::Right((six, four)) => (four.await, six),
    };
    match replies {
        (Reply::Found(four), Reply::Found(six)) => Reply::Found([four, six].concat()),
        (_, found @ Reply::Found(_)) | (Reply::Empty, found) | (found, _) => found,
    }
}
