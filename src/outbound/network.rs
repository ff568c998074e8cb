//! The operator's settings for outgoing connections: the allowed address ranges, the proxy and the extra CA
//! certificates.

use std::net::IpAddr;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, timeout_at};
use url::Host;

use super::SendError;
use super::guard::AllowList;
use super::proxy::Proxy;
use super::resolver::{Resolver, known_addresses};
use crate::model::failure::RequestFailure;
use crate::model::subscription::Endpoint;

/// How long a check of a subscription that is being saved waits for its host name to resolve.
const CHECK_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// One version of the network settings. When the settings change, connections opened under the old version are not used
/// again.
pub struct Network {
    allowed: AllowList,
    allowed_for_tenants: AllowList,
    pub proxy: Option<Proxy>,
    pub(super) extra_roots: Vec<CertificateDer<'static>>,
    /// The base TLS configuration, which each subscription copies.
    pub(super) tls: ClientConfig,
}

impl Network {
    pub fn new(
        allowed: AllowList,
        allowed_for_tenants: AllowList,
        extra_roots: Vec<CertificateDer<'static>>,
        proxy: Option<Proxy>,
    ) -> Self {
        Self { allowed, allowed_for_tenants, proxy, tls: super::tls::config_with_roots(&extra_roots), extra_roots }
    }

    /// Applies the address guard. It fails if any one of `addresses` is blocked.
    pub(super) fn check(&self, endpoint: &Endpoint, addresses: &[IpAddr]) -> Result<(), SendError> {
        let is_tenant_url = endpoint.tenant_url;
        let allowed = if is_tenant_url { &self.allowed_for_tenants } else { &self.allowed };
        let checked = addresses.iter().try_for_each(|address| allowed.check(*address));
        checked.map_err(|address| SendError::failed(RequestFailure::Blocked { address, is_tenant_url }))
    }

    /// Returns the proxy, unless `--no-proxy` exempts this host name.
    pub(super) fn proxy_for(&self, host: &Host<&str>) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| !matches!(host, Host::Domain(name) if proxy.exempts_name(name)))
    }

    /// Returns the proxy if it, and not the worker, is to resolve this host's name.
    pub(super) fn proxy_that_resolves(&self, endpoint: &Endpoint, host: &Host<&str>) -> Option<&Proxy> {
        self.proxy_for(host).filter(|proxy| proxy.resolves && !endpoint.tenant_url && known_addresses(host).is_none())
    }

    /// Like [`Self::check_known`], but also checks the receiver's host name if it resolves soon.
    pub async fn check_with_lookup(&self, endpoint: &Endpoint, resolver: &Resolver) -> Result<(), SendError> {
        let host = endpoint.url.host();
        let deadline = Instant::now() + CHECK_LOOKUP_TIMEOUT;
        if self.proxy_that_resolves(endpoint, &host).is_none()
            && let Ok(Ok(addresses)) = timeout_at(deadline, resolver.addresses(host, deadline)).await
        {
            self.check(endpoint, &addresses)?;
        }
        self.check_known(endpoint)
    }

    /// Applies the address guard to the receiver's URL and the token URL, if their hosts need no DNS lookup.
    pub fn check_known(&self, endpoint: &Endpoint) -> Result<(), SendError> {
        let check = |host| self.check(endpoint, &known_addresses(&host).unwrap_or_default());
        check(endpoint.url.host())?;
        if let Some(client) = &endpoint.access.oauth2 {
            check(client.token_url.host()).map_err(SendError::for_token_server)?;
        }
        Ok(())
    }
}

impl PartialEq for Network {
    fn eq(&self, other: &Self) -> bool {
        let Self { allowed, allowed_for_tenants, proxy, extra_roots, tls: _ } = self;
        (allowed, allowed_for_tenants, proxy, extra_roots)
            == (&other.allowed, &other.allowed_for_tenants, &other.proxy, &other.extra_roots)
    }
}
