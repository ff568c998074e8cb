//! Names to addresses, without a thread a lookup: names that never resolve hold up no other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use url::Host;

use super::Fault;
use crate::model::attempt::ErrorCode;

/// A record that was just mended should be seen by the next retry, whatever its time to live.
const REMEMBER_FOUND: Duration = Duration::from_secs(30);
const REMEMBER_MISSING: Duration = Duration::from_secs(1);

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
    dns: TokioResolver,
    hosts: Hosts,
}

impl Resolver {
    /// Asks `server`, or else those of `/etc/resolv.conf`.
    pub fn new(server: Option<SocketAddr>) -> anyhow::Result<Self> {
        let only = |server: SocketAddr| {
            let mut config = NameServerConfig::udp_and_tcp(server.ip());
            config.connections.iter_mut().for_each(|connection| connection.port = server.port());
            (ResolverConfig::from_name_servers(vec![config]), ResolverOpts::default())
        };
        let (config, mut options) = match server {
            Some(server) => only(server),
            // As resolv.conf(5) has it: with no server named, the one on this machine.
            None => hickory_resolver::system_conf::read_system_conf()
                .unwrap_or_else(|_| only((Ipv4Addr::LOCALHOST, 53).into())),
        };
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.positive_max_ttl = Some(REMEMBER_FOUND);
        options.negative_max_ttl = Some(REMEMBER_MISSING);
        options.max_active_requests = u16::MAX.into();
        // It would ask DNS for the IPv6 address of a name that the hosts file gives an IPv4 one.
        options.use_hosts_file = ResolveHosts::Never;
        let dns = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()?;
        Ok(Self { dns, hosts: Hosts::from_system().unwrap_or_default() })
    }

    pub(super) async fn addresses(&self, host: Host<&str>) -> Result<Vec<IpAddr>, Fault> {
        if let Some(addresses) = known_addresses(&host) {
            return Ok(addresses);
        }
        let name = Name::from_ascii(host.to_string())
            .map_err(|_| Fault::failed(ErrorCode::Network, "the host name is not valid"))?;
        let listed: Vec<IpAddr> = [RecordType::A, RecordType::AAAA]
            .into_iter()
            .filter_map(|kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)))
            .flat_map(|found| found.answers().iter().filter_map(|record| record.data.ip_addr()).collect::<Vec<_>>())
            .collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        match self.dns.lookup_ip(name).await {
            Ok(found) => Ok(found.iter().collect()),
            Err(error) if error.is_no_records_found() => {
                Err(Fault::failed(ErrorCode::Network, "the host name was not found"))
            }
            // The resolver does not pass on why it could not open a socket, so try to open one.
            Err(_) => Err(match std::os::unix::net::UnixDatagram::unbound() {
                Ok(_) => Fault::failed(
                    ErrorCode::Network,
                    "the host name could not be resolved: no name server gave an answer",
                ),
                Err(error) => Fault::Internal(format!("cannot resolve the host name: {error}")),
            }),
        }
    }
}
