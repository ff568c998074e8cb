//! A subscription's client certificate.

use std::sync::Arc;

use chrono::DateTime;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::model::input::Invalid;
use crate::model::time::Timestamp;
use crate::tls;

const CERTIFICATE: &str = "clientCertificate.certificate";
const KEY: &str = "clientCertificate.key";

pub struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    pub expires_at: Timestamp,
}

fn end_of(certificate: &X509Certificate) -> Option<Timestamp> {
    DateTime::from_timestamp(certificate.validity.not_after.timestamp(), 0).map(Timestamp)
}

/// The subject of a chain's own certificate, and when that expires. It leaves the key alone, which is slow to load.
pub fn describe(certificates: &[u8]) -> Option<(String, Timestamp)> {
    let chain = tls::read_certificates(certificates).ok()?;
    let parsed = chain.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1));
    let own = parsed.min_by_key(|certificate| certificate.is_ca())?;
    Some((own.subject().to_string(), end_of(&own)?))
}

impl Identity {
    /// Either text may hold both, and the chain may be in any order. rustls's own check of a pair would refuse an
    /// X.509 v1 certificate, which `openssl x509 -req` makes and receivers take.
    pub fn read(certificates: &[u8], key: &[u8]) -> Result<Self, Invalid> {
        let mut chain = tls::read_certificates(certificates)
            .map_err(|problem| Invalid::new(CERTIFICATE, format_args!("cannot be used: {problem}")))?;
        let pem = tls::pem_text(key);
        let key =
            PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().or_else(|| PrivateKeyDer::try_from(key.to_vec()).ok());
        let key = key.filter(|_| !pem.contains("ENCRYPTED")).ok_or_else(|| match pem.contains("ENCRYPTED") {
            true => Invalid::new(KEY, "is encrypted; remove its passphrase with `openssl pkey`"),
            false => {
                Invalid::new(KEY, "holds no private key (expected PEM, starting with -----BEGIN PRIVATE KEY-----)")
            }
        })?;
        let key = tls::provider().key_provider.load_private_key(key);
        let key = key.map_err(|_| {
            Invalid::new(KEY, "must be RSA of at least 2048 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")
        })?;
        let end_if_ours = |der: &CertificateDer| {
            let (_, parsed) = X509Certificate::from_der(der).ok()?;
            end_of(&parsed).filter(|_| key.public_key().as_deref() == Some(parsed.public_key().raw))
        };
        let found = chain.iter().enumerate().filter_map(|(place, der)| Some((end_if_ours(der)?, place))).max();
        let (expires_at, place) = found.ok_or_else(|| Invalid::new(KEY, "does not belong to the certificate"))?;
        chain[..=place].rotate_right(1);
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, key)), expires_at })
    }

    pub fn check_unexpired(&self, now: Timestamp) -> Result<(), Invalid> {
        match self.expires_at < now {
            true => Err(Invalid::new(CERTIFICATE, format_args!("expired on {}", self.expires_at.exactly()))),
            false => Ok(()),
        }
    }
}
