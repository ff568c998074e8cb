//! The error for a reachable server with which TLS cannot be set up.

use std::sync::Arc;

use rustls::{CertificateError, OtherError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the server does not support TLS")]
    NotOffered,
    /// A file or a parameter is wrong, or the server's certificate fails its checks.
    #[error("{0}")]
    Unusable(String),
}

/// Lets the verifier's error pass through rustls.
impl From<TlsError> for rustls::Error {
    fn from(error: TlsError) -> Self {
        CertificateError::Other(OtherError(Arc::new(error))).into()
    }
}

impl From<&rustls::Error> for TlsError {
    fn from(error: &rustls::Error) -> Self {
        let ours = match error {
            rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref::<Self>(),
            _ => None,
        };
        ours.cloned().unwrap_or_else(|| Self::Unusable(format!("the TLS handshake failed: {error}")))
    }
}
