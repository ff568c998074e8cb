//! Explains why TLS failed and how to fix it. rustls's own messages would quote host names and its internal types.

use std::io::ErrorKind;

use rustls::{AlertDescription as Alert, CertificateError, Error, PeerIncompatible};

/// Explains a TLS error. `offered` is `None` if the receiver did not ask for a client certificate, and otherwise says
/// whether one was sent.
pub fn reason(error: &Error, offered: Option<bool>) -> String {
    let reason = match (error, offered) {
        (Error::InvalidCertificate(problem), _) => return explain_certificate_error(problem),
        (Error::AlertReceived(_), Some(false)) => "the receiver demands a client certificate, and none is set",
        (Error::AlertReceived(Alert::UnknownCA), Some(true)) => {
            "the receiver does not trust the authority of the client certificate; give its whole chain"
        }
        (Error::AlertReceived(Alert::CertificateExpired), Some(true)) => {
            "the receiver says that the client certificate has expired"
        }
        (Error::AlertReceived(_), Some(true)) => "the receiver refuses the client certificate",
        (Error::AlertReceived(Alert::ProtocolVersion), _)
        | (Error::PeerIncompatible(PeerIncompatible::ServerDoesNotSupportTls12Or13), _) => {
            "the receiver has only outdated versions of TLS; enable TLS 1.2 or 1.3 there"
        }
        (Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity), _) => {
            "the receiver shares no cipher with us, or has no certificate for this name; enable TLS 1.3 there, or \
             ECDHE with AES-GCM or ChaCha20, since CBC ciphers are not used"
        }
        (Error::AlertReceived(Alert::UnrecognisedName), _) => "the receiver has no certificate for this name",
        (Error::InvalidMessage(_), _) => "the receiver does not speak TLS on that port",
        (other, _) => return format!("TLS failed: {other}"),
    };
    reason.into()
}

/// Explains a connection that the receiver closed. Some servers, such as Node's, close it without a TLS alert when they
/// reject a client certificate.
pub fn explain_disconnect(kind: ErrorKind, offered: Option<bool>) -> Option<String> {
    let guess = match (kind, offered) {
        (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, Some(offered)) => match offered
        {
            true => "; it asks for a client certificate, and may not accept this one",
            false => "; it asks for a client certificate, and none is set",
        },
        (ErrorKind::UnexpectedEof, None) => "",
        _ => return None,
    };
    Some(format!("the receiver closed the connection without an answer{guess}"))
}

/// Returns the webpki error that rustls wrapped because it has no variant of its own for it.
pub fn webpki_error(problem: &CertificateError) -> Option<&webpki::Error> {
    match problem {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}

fn explain_certificate_error(problem: &CertificateError) -> String {
    let reason = match (problem, webpki_error(problem)) {
        (CertificateError::UnknownIssuer, _) => {
            "the certificate's authority is not trusted; have the receiver send its whole chain, or give a private authority as the ca"
        }
        (CertificateError::Expired | CertificateError::ExpiredContext { .. }, _) => {
            "the certificate has expired; renew it"
        }
        (CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. }, _) => {
            "the certificate is not valid yet"
        }
        (CertificateError::NotValidForNameContext { presented, .. }, _) if presented.is_empty() => {
            "the certificate has no subjectAltName, and a name in its CN alone does not count; \
             make it again with -addext subjectAltName=DNS:<the host name>"
        }
        (CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }, _) => {
            "the certificate is for another name"
        }
        (CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. }, _) => {
            "the certificate is not meant for a server; make it again with extendedKeyUsage=serverAuth"
        }
        (
            CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => "the certificate's signature is false, or uses SHA-1 or RSA below 2048 bits; make it again",
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the certificate is self-signed, or marked as an authority; to trust it, give this very certificate as the ca"
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the certificate is of X.509 version 1, as `openssl x509 -req` makes without extensions; \
             make it again with a subjectAltName"
        }
        (_, Some(other)) => return format!("the certificate is not valid: {other}"),
        (other, _) => return format!("the certificate is not valid: {other}"),
    };
    reason.into()
}
