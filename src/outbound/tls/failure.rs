//! Classifies the errors of rustls, whose own messages would quote host names and its internal types.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription as Alert, CertificateError, Error, PeerIncompatible};

use crate::model::failure::ClientCertificate::{Missing, NotAskedFor, Sent};
use crate::model::failure::{CertificateFailure, ClientCertificate, RequestFailure, TlsFailure};

/// Classifies a TLS error, which rustls wraps in an `io::Error`, or a closed connection. Returns `None` for any other
/// error.
pub fn classify(error: &io::Error, client_certificate: ClientCertificate) -> Option<RequestFailure> {
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return Some(RequestFailure::Tls(classify_tls(error, client_certificate)));
    }
    match (error.kind(), client_certificate) {
        // Some servers, such as Node's, close the connection without an alert when they reject a client certificate.
        (ErrorKind::UnexpectedEof, _) | (ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, Missing | Sent) => {
            Some(RequestFailure::Closed { client_certificate })
        }
        _ => None,
    }
}

fn classify_tls(error: &Error, client_certificate: ClientCertificate) -> TlsFailure {
    match (error, client_certificate) {
        (Error::InvalidCertificate(problem), _) => TlsFailure::Certificate(classify_certificate(problem)),
        (Error::AlertReceived(_), Missing) => TlsFailure::ClientCertificateMissing,
        (Error::AlertReceived(Alert::UnknownCA), Sent) => TlsFailure::ClientCertificateUntrusted,
        (Error::AlertReceived(Alert::CertificateExpired), Sent) => TlsFailure::ClientCertificateExpired,
        (Error::AlertReceived(_), Sent) => TlsFailure::ClientCertificateRefused,
        (Error::AlertReceived(Alert::ProtocolVersion), NotAskedFor)
        | (Error::PeerIncompatible(PeerIncompatible::ServerDoesNotSupportTls12Or13), _) => TlsFailure::OutdatedVersion,
        (Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity), NotAskedFor) => {
            TlsFailure::NoSharedCipher
        }
        (Error::AlertReceived(Alert::UnrecognisedName), NotAskedFor) => TlsFailure::UnrecognisedName,
        (Error::InvalidMessage(_), _) => TlsFailure::NotTls,
        (other, _) => TlsFailure::Other { detail: other.to_string() },
    }
}

/// Returns the webpki error that rustls wrapped because it has no variant of its own for it.
pub fn webpki_error(problem: &CertificateError) -> Option<&webpki::Error> {
    match problem {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}

fn classify_certificate(problem: &CertificateError) -> CertificateFailure {
    match problem {
        CertificateError::UnknownIssuer => CertificateFailure::UnknownIssuer,
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => CertificateFailure::Expired,
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => CertificateFailure::NotValidYet,
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            CertificateFailure::NoSubjectAltName
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            CertificateFailure::OtherName
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            CertificateFailure::NotForServers
        }
        CertificateError::BadSignature
        | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => CertificateFailure::BadSignature,
        other => match webpki_error(other) {
            Some(webpki::Error::CaUsedAsEndEntity) => CertificateFailure::SelfSigned,
            Some(webpki::Error::UnsupportedCertVersion) => CertificateFailure::Version1,
            Some(inner) => CertificateFailure::Other { detail: inner.to_string() },
            None => CertificateFailure::Other { detail: other.to_string() },
        },
    }
}
