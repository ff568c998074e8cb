//! One subscription's TLS: whom it trusts, who it says it is, and its sessions, which no other may resume.

mod failure;
mod identity;
mod trust;

use std::cell::OnceCell;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::SignatureScheme;
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::Host;

use self::identity::Identity;
pub use self::identity::describe;
pub(super) use self::trust::trusting;
use super::key_files::Keyring;
use super::keys::AccessMaterial;
use super::{Fault, Network};
use crate::model::attempt::ErrorCode;
use crate::model::input::Invalid;
use crate::model::subscription::Access;
use crate::model::time::Timestamp;
use crate::tls;

/// rustls keeps eight sessions for each server, and needs room for one more than the receiver and the token server.
const SESSIONS: usize = 32;

/// What a subscription's certificates come to.
pub struct Certificates {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<Identity>,
}

impl Certificates {
    pub fn load(keyring: &Keyring, access: &Access) -> Result<Self, Invalid> {
        Self::read(&keyring.material(access).map_err(|fault| Invalid::new("", fault))?)
    }

    fn read(material: &AccessMaterial) -> Result<Self, Invalid> {
        let authorities = material.ca.as_deref().map(tls::read_roots).transpose();
        Ok(Self {
            authorities: authorities
                .map_err(|problem| Invalid::new("ca", format_args!("cannot be used: {problem}")))?
                .unwrap_or_default(),
            identity: material.pair.as_ref().map(|(certificate, key)| Identity::read(certificate, key)).transpose()?,
        })
    }

    pub fn check_unexpired(&self, now: Timestamp) -> Result<(), Invalid> {
        self.identity.as_ref().map_or(Ok(()), |identity| identity.check_unexpired(now))
    }
}

/// Gives a server that asks the client certificate, if there is one, and notes that it asked.
#[derive(Debug)]
struct Offer {
    key: Option<Arc<CertifiedKey>>,
    was_asked: AtomicBool,
}

impl ResolvesClientCert for Offer {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Ordering::Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}

pub struct Tls {
    network: Arc<Network>,
    certificates: Certificates,
    offer: Arc<Offer>,
    /// Made for the first connection, which plain HTTP never needs.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub fn new(network: &Arc<Network>, material: &AccessMaterial) -> Result<Self, Invalid> {
        let certificates = Certificates::read(material)?;
        let offer = Offer { key: certificates.identity.as_ref().map(|it| it.key.clone()), was_asked: false.into() };
        Ok(Self { network: network.clone(), certificates, offer: Arc::new(offer), connector: OnceCell::new() })
    }

    fn connector(&self) -> &TlsConnector {
        self.connector.get_or_init(|| {
            let mut config = match &*self.certificates.authorities {
                [] => self.network.tls.clone(),
                own => trusting(self.network.extra_roots.iter().chain(own)),
            };
            config.resumption = Resumption::in_memory_sessions(SESSIONS);
            config.client_auth_cert_resolver = self.offer.clone();
            Arc::new(config).into()
        })
    }

    /// An expired client certificate is not shown, and neither is a connection that was made with it used.
    pub fn check_unexpired(&self, now: Timestamp) -> Result<(), Invalid> {
        self.certificates.check_unexpired(now)
    }

    pub async fn connect(&self, host: Host<&str>, stream: TcpStream) -> Result<TlsStream<TcpStream>, Fault> {
        let name = match host {
            Host::Ipv4(address) => ServerName::from(IpAddr::from(address)),
            Host::Ipv6(address) => ServerName::from(IpAddr::from(address)),
            Host::Domain(name) => ServerName::try_from(name.to_owned())
                .map_err(|_| Fault::failed(ErrorCode::Tls, "no certificate can be valid for this host name"))?,
        };
        self.connector().connect(name, stream).await.map_err(|error| {
            let broke = || Fault::of_io(&error, ErrorCode::Network, "the connection broke during the TLS handshake");
            self.explain(&error).unwrap_or_else(broke)
        })
    }

    /// Returns `None` for an error that is not about TLS. rustls hides its own inside an `io::Error`.
    pub fn explain(&self, error: &io::Error) -> Option<Fault> {
        let offered = self.offer.was_asked.load(Ordering::Relaxed).then(|| self.offer.has_certs());
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(error) => Some(Fault::failed(ErrorCode::Tls, failure::reason(error, offered))),
            None => {
                failure::of_hanging_up(error.kind(), offered).map(|reason| Fault::failed(ErrorCode::Network, reason))
            }
        }
    }
}
