//! Whether a certificate is for the host that we asked for, by libpq's rules.

use std::net::IpAddr;

use x509_parser::prelude::GeneralName;

use super::certificate::Certificate;
use super::chain::VerifiedPath;
use super::error::TlsError;

/// Checks that the certificate is valid for `host`. The common name is used only if no subjectAltName has the same type
/// as `host`, IP address or DNS name. It is never used under name constraints, because it was not checked against them.
pub fn check(certificate: &Certificate, path: &VerifiedPath, host: &str) -> Result<(), TlsError> {
    let mut dns_names = Vec::new();
    let mut addresses = Vec::new();
    let mut has_unreadable = false;
    for name in certificate.alternative_names() {
        match name {
            GeneralName::DNSName(name) => dns_names.push(*name),
            GeneralName::IPAddress(octets) => match ip_address(octets) {
                Some(address) => addresses.push(address),
                None => has_unreadable = true,
            },
            GeneralName::Invalid(..) => has_unreadable = true,
            _ => {}
        }
    }
    let host_address = host.parse::<IpAddr>().ok();
    let has_hosts_kind = if host_address.is_some() { !addresses.is_empty() } else { !dns_names.is_empty() };
    if !has_hosts_kind && !has_unreadable && !path.has_name_constraints {
        dns_names.extend(certificate.common_name());
    }
    if dns_names.iter().any(|name| covers(name, host)) || host_address.is_some_and(|own| addresses.contains(&own)) {
        return Ok(());
    }
    let offered: Vec<_> =
        dns_names.into_iter().map(str::to_owned).chain(addresses.iter().map(IpAddr::to_string)).collect();
    Err(TlsError::Unusable(format!("the server's certificate is not valid for name {host:?}, only for {offered:?}")))
}

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

/// A leading `*.` stands for exactly one label.
fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && !rest.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}
