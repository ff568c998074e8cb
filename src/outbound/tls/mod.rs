//! One subscription's TLS client: its trusted CAs, its client certificate, and its session cache, which no other
//! subscription may resume from.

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

use self::identity::ClientIdentity;
pub use self::identity::describe;
pub(super) use self::trust::config_with_roots;
use super::key_files::FileContents;
use super::keys::AccessMaterial;
use super::{Network, SendError};
use crate::model::failure::{ClientCertificate, IoStep, TlsFailure};
use crate::model::input::Invalid;
use crate::model::subscription::Access;
use crate::model::time::Timestamp;
use crate::tls::Origin;

/// The size of the session cache. rustls allots eight sessions to each server, and needs room for one server more than
/// the two that are used, the receiver and the token server.
const SESSION_CACHE_SIZE: usize = 32;

/// A subscription's parsed CA certificates and client certificate.
pub struct Certificates {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<ClientIdentity>,
}

impl Certificates {
    /// Reads certificates that are being saved or checked.
    pub fn load(file_contents: &FileContents, access: &Access) -> Result<Self, Invalid> {
        Self::read(&file_contents.material(access).map_err(|error| Invalid::new("", error))?, Origin::Given)
    }

    fn read(material: &AccessMaterial, origin: Origin) -> Result<Self, Invalid> {
        let authorities = material.ca.as_deref().map(|ca| origin.roots(ca)).transpose();
        Ok(Self {
            authorities: authorities
                .map_err(|problem| Invalid::new("ca", format_args!("cannot be used: it {problem}")))?
                .unwrap_or_default(),
            identity: material
                .pair
                .as_ref()
                .map(|(certificate, key)| ClientIdentity::read(certificate, key, origin))
                .transpose()?,
        })
    }

    /// Returns when the client certificate expired, if it has.
    pub(super) fn expired_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.identity.as_ref().map(|identity| identity.expires_at).filter(|at| *at < now)
    }

    pub fn check_unexpired(&self, now: Timestamp) -> Result<(), Invalid> {
        match self.expired_at(now) {
            Some(at) => Err(Invalid::new(identity::CERTIFICATE, format_args!("expired on {}", at.exactly()))),
            None => Ok(()),
        }
    }
}

/// Supplies the client certificate, if any, and records whether a server asked for one, so that errors can say so.
#[derive(Debug)]
struct ClientCertResolver {
    key: Option<Arc<CertifiedKey>>,
    was_asked: AtomicBool,
}

impl ResolvesClientCert for ClientCertResolver {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Ordering::Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}

pub struct SubscriptionTls {
    network: Arc<Network>,
    pub(super) certificates: Certificates,
    cert_resolver: Arc<ClientCertResolver>,
    /// Created for the first TLS connection, so that plain HTTP never pays for it.
    connector: OnceCell<TlsConnector>,
}

impl SubscriptionTls {
    pub fn new(network: &Arc<Network>, material: &AccessMaterial) -> Result<Self, Invalid> {
        let certificates = Certificates::read(material, material.origin)?;
        let cert_resolver = ClientCertResolver {
            key: certificates.identity.as_ref().map(|it| it.key.clone()),
            was_asked: false.into(),
        };
        Ok(Self {
            network: network.clone(),
            certificates,
            cert_resolver: Arc::new(cert_resolver),
            connector: OnceCell::new(),
        })
    }

    fn connector(&self) -> &TlsConnector {
        self.connector.get_or_init(|| {
            let mut config = match &*self.certificates.authorities {
                [] => self.network.tls.clone(),
                own => config_with_roots(self.network.extra_roots.iter().chain(own)),
            };
            config.resumption = Resumption::in_memory_sessions(SESSION_CACHE_SIZE);
            config.client_auth_cert_resolver = self.cert_resolver.clone();
            Arc::new(config).into()
        })
    }

    pub fn has_unused_certificate(&self) -> bool {
        self.cert_resolver.has_certs() && !self.cert_resolver.was_asked.load(Ordering::Relaxed)
    }

    pub async fn connect(&self, host: Host<&str>, stream: TcpStream) -> Result<TlsStream<TcpStream>, SendError> {
        let name = match host {
            Host::Ipv4(address) => ServerName::from(IpAddr::from(address)),
            Host::Ipv6(address) => ServerName::from(IpAddr::from(address)),
            Host::Domain(name) => {
                ServerName::try_from(name.to_owned()).map_err(|_| SendError::failed(TlsFailure::InvalidName))?
            }
        };
        self.connector()
            .connect(name, stream)
            .await
            .map_err(|error| self.explain(&error).unwrap_or_else(|| SendError::from_socket(&error, IoStep::Handshake)))
    }

    /// Explains a TLS error or a closed connection. Returns `None` for any other error.
    pub fn explain(&self, error: &io::Error) -> Option<SendError> {
        let client_certificate = if !self.cert_resolver.was_asked.load(Ordering::Relaxed) {
            ClientCertificate::NotAskedFor
        } else if self.cert_resolver.has_certs() {
            ClientCertificate::Sent
        } else {
            ClientCertificate::Missing
        };
        failure::classify(error, client_certificate).map(SendError::failed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_block_that_cannot_be_used_is_refused_when_saved_and_skipped_when_stored() {
        let [good, other] =
            ["a.example", "b.example"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
        let pair = good.cert.pem() + &good.signing_key.serialize_pem();
        let other = other.cert.pem();
        let trusted = other.replace("CERTIFICATE", "TRUSTED CERTIFICATE");
        for text in [format!("{trusted}{pair}"), format!("{pair}{trusted}"), format!("{pair}{}", &other[40..])] {
            let text = json!({"text": text});
            let stored_form = json!({"clientCertificate": {"certificate": text, "key": text}, "ca": text});
            let access: Access = serde_json::from_value(stored_form).unwrap();
            assert!(Certificates::load(&FileContents::default(), &access).is_err());

            let material = FileContents::default().material(&access).unwrap();
            let stored = Certificates::read(&material, material.origin).unwrap();
            assert_eq!(stored.authorities, std::slice::from_ref(good.cert.der()));
            assert_eq!(stored.identity.unwrap().key.cert, stored.authorities);
        }
    }
}
