//! What we send: the address guard, the client, formats, signatures and mail.

mod body;
mod chat;
mod client;
mod connect;
pub mod direct;
pub mod format;
pub mod guard;
mod interim;
pub mod keys;
mod link;
pub mod mail;
pub mod resolver;
pub mod signature;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use nix::errno::Errno;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

pub use self::client::Client;
use self::guard::AllowList;
use crate::model::attempt::{ErrorCode, Failure};
use crate::model::subscription::Endpoint;
use crate::tls;

/// Where requests may go and whom they trust. A client is made for one, and dropped with it.
pub struct Network {
    allowed: AllowList,
    allowed_for_tenants: AllowList,
    extra_roots: Vec<CertificateDer<'static>>,
    tls: Arc<ClientConfig>,
}

impl Network {
    pub fn new(allowed: AllowList, allowed_for_tenants: AllowList, extra_roots: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = tls::system_roots();
        roots.add_parsable_certificates(extra_roots.iter().cloned());
        let mut config = tls::builder().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Self { allowed, allowed_for_tenants, extra_roots, tls: Arc::new(config) }
    }

    /// One refused address refuses them all.
    pub fn check(&self, endpoint: &Endpoint, addresses: &[IpAddr]) -> Result<(), Fault> {
        let (allowed, setting) = match endpoint.tenant_url {
            true => (&self.allowed_for_tenants, "--tenant-allow-private"),
            false => (&self.allowed, "--allow-private"),
        };
        addresses.iter().try_for_each(|address| allowed.check(*address)).map_err(|kind| {
            let reason = format!("the receiver has {kind}; add its network to {setting} to allow it");
            Fault::failed(ErrorCode::Blocked, reason)
        })
    }
}

impl PartialEq for Network {
    fn eq(&self, other: &Self) -> bool {
        self.allowed == other.allowed
            && self.allowed_for_tenants == other.allowed_for_tenants
            && self.extra_roots == other.extra_roots
    }
}

/// Why a request got no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A failed attempt.
    #[error("{}", .0.reason)]
    Failed(Failure),
    /// Our own trouble, which is never counted against the receiver.
    #[error("{0}")]
    Internal(String),
}

impl Fault {
    fn failed(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self::Failed(Failure::new(code, reason))
    }

    /// `Internal` if this machine ran out of something, and otherwise a failure with this code.
    fn of_io(error: &io::Error, code: ErrorCode, doing: &str) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM) => {
                Self::Internal(format!("{doing}: {error}"))
            }
            _ => Self::failed(code, format!("{doing}: {error}")),
        }
    }
}
