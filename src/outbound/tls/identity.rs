//! A subscription's client certificate.

use std::sync::Arc;

use chrono::DateTime;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::model::input::Invalid;
use crate::model::time::Timestamp;
use crate::tls::{self, Origin};

pub const CERTIFICATE: &str = "clientCertificate.certificate";
const KEY: &str = "clientCertificate.key";

pub struct ClientIdentity {
    pub(super) key: Arc<CertifiedKey>,
    pub expires_at: Timestamp,
}

fn expiry_of(certificate: &X509Certificate) -> Option<Timestamp> {
    DateTime::from_timestamp(certificate.validity.not_after.timestamp(), 0).map(Timestamp)
}

/// Returns the subject and expiry of a chain's leaf certificate. It does not load the private key, which is slow.
pub fn describe(certificates: &[u8]) -> Option<(String, Timestamp)> {
    let chain = Origin::Stored.certificates(certificates).ok()?;
    let parsed = chain.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1));
    let leaf = parsed.min_by_key(|certificate| certificate.is_ca())?;
    Some((leaf.subject().to_string(), expiry_of(&leaf)?))
}

impl ClientIdentity {
    /// Loads a certificate chain and its key. Either input may contain both, and the chain may be in any order.
    ///
    /// The key is matched to its certificate here, because rustls's own check rejects X.509 v1 certificates, which
    /// `openssl x509 -req` makes and receivers accept.
    pub fn read(certificates: &[u8], key: &[u8], origin: Origin) -> Result<Self, Invalid> {
        let mut chain = origin.certificates(certificates).map_err(|problem| Invalid::new(CERTIFICATE, problem))?;
        let key = origin.private_key(key).map_err(|problem| Invalid::new(KEY, problem))?;
        let key = tls::provider().key_provider.load_private_key(key);
        let key = key.map_err(|_| {
            Invalid::new(KEY, "must be RSA of at least 2048 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")
        })?;
        let expiry_if_key_matches = |der: &CertificateDer| {
            let (_, parsed) = X509Certificate::from_der(der).ok()?;
            expiry_of(&parsed).filter(|_| key.public_key().as_deref() == Some(parsed.public_key().raw))
        };
        let found =
            chain.iter().enumerate().filter_map(|(index, der)| Some((expiry_if_key_matches(der)?, index))).max();
        let (expires_at, index) = found.ok_or_else(|| Invalid::new(KEY, "does not belong to the certificate"))?;
        chain[..=index].rotate_right(1);
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, key)), expires_at })
    }
}
