//! Why TLS failed, and how to fix it. A `detail` is the TLS library's message.

use serde::{Deserialize, Serialize};

use super::request::Peer;
use crate::model::advice::Advice;

/// What became of the subscription's client certificate in the TLS handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientCertificate {
    NotAskedFor,
    /// The server asked for one, and the subscription has none.
    Missing,
    Sent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TlsFailure {
    /// We do not accept the server's certificate.
    Certificate(CertificateFailure),
    ClientCertificateMissing,
    ClientCertificateUntrusted,
    ClientCertificateExpired,
    ClientCertificateRefused,
    /// The server renegotiates TLS 1.2, or wants TLS 1.3's post-handshake authentication.
    CertificateAskedForLate,
    OutdatedVersion,
    NoSharedCipher,
    InvalidName,
    UnrecognisedName,
    NotTls,
    Other {
        detail: String,
    },
}

impl TlsFailure {
    pub(super) fn advice(&self) -> Advice {
        match self {
            Self::ClientCertificateMissing
            | Self::ClientCertificateUntrusted
            | Self::ClientCertificateExpired
            | Self::ClientCertificateRefused => Advice::ClientCertificate,
            Self::CertificateAskedForLate => Advice::CertificateAskedForLate,
            Self::Certificate(_)
            | Self::OutdatedVersion
            | Self::NoSharedCipher
            | Self::InvalidName
            | Self::UnrecognisedName
            | Self::NotTls
            | Self::Other { .. } => Advice::Tls,
        }
    }

    pub(super) fn reason(&self, peer: Peer) -> String {
        match self {
            Self::Certificate(failure) => failure.reason(peer),
            Self::ClientCertificateMissing => format!("{peer} demands a client certificate, and none is set"),
            Self::ClientCertificateUntrusted => {
                format!("{peer} does not trust the authority of the client certificate; give its whole chain")
            }
            Self::ClientCertificateExpired => format!("{peer} says that the client certificate has expired"),
            Self::ClientCertificateRefused => format!("{peer} refuses the client certificate"),
            Self::CertificateAskedForLate => {
                format!("{peer} asks for a client certificate only after the TLS handshake, which is not supported")
            }
            Self::OutdatedVersion => format!("{peer} has only outdated versions of TLS; enable TLS 1.2 or 1.3 there"),
            Self::NoSharedCipher => format!(
                "{peer} shares no cipher with us, or has no certificate for this name; enable TLS 1.3 there, or \
                 ECDHE with AES-GCM or ChaCha20, since CBC ciphers are not used"
            ),
            Self::InvalidName => "no certificate can be valid for this host name".to_owned(),
            Self::UnrecognisedName => format!("{peer} has no certificate for this name"),
            Self::NotTls => format!("{peer} does not speak TLS on that port"),
            Self::Other { detail } => format!("TLS failed: {detail}"),
        }
    }
}

/// What is wrong with a server's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateFailure {
    UnknownIssuer,
    Expired,
    NotValidYet,
    NoSubjectAltName,
    OtherName,
    NotForServers,
    BadSignature,
    SelfSigned,
    Version1,
    Other { detail: String },
}

impl CertificateFailure {
    fn reason(&self, peer: Peer) -> String {
        let reason = match self {
            Self::UnknownIssuer => &format!(
                "the certificate's authority is not trusted; have {peer} send its whole chain, or give a private authority as the ca"
            ),
            Self::Expired => "the certificate has expired; renew it",
            Self::NotValidYet => "the certificate is not valid yet",
            Self::NoSubjectAltName => {
                "the certificate has no subjectAltName, and a name in its CN alone does not count; \
                 make it again with -addext subjectAltName=DNS:<the host name>"
            }
            Self::OtherName => "the certificate is for another name",
            Self::NotForServers => {
                "the certificate is not meant for a server; make it again with extendedKeyUsage=serverAuth"
            }
            Self::BadSignature => {
                "the certificate's signature is false, or uses SHA-1 or RSA below 2048 bits; make it again"
            }
            Self::SelfSigned => {
                "the certificate is self-signed, or marked as an authority; to trust it, give this very certificate as the ca"
            }
            Self::Version1 => {
                "the certificate is of X.509 version 1, as `openssl x509 -req` makes without extensions; \
                 make it again with a subjectAltName"
            }
            Self::Other { detail } => &format!("the certificate is not valid: {detail}"),
        };
        reason.to_owned()
    }
}
