//! Why an attempt failed, as data. The error code, the sentence and the advice all follow from a [`FailureKind`].
//!
//! A kind is stored as JSON, so the names of the variants and fields here must not change. See [`stored`].
//!
//! A sentence is logged, so it must hold no URL, secret or part of a receiver's response.

mod credentials;
mod proxy;
mod request;
mod stored;
#[cfg(test)]
mod tests;
mod tls;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::credentials::{AuthStyle, CredentialFailure, TokenAnswer, TokenFailure};
pub use self::proxy::{ProxyFault, TunnelFailure};
use self::request::Peer;
pub use self::request::{BlockReason, DnsFailure, IoStep, RequestFailure, Stage};
use self::stored::Unclassified;
pub use self::tls::{CertificateFailure, ClientCertificate, TlsFailure};
use super::advice::Advice;
use super::attempt::ErrorCode;

/// All that is left of a failure with the code `auth` once its response is discarded.
pub const NO_TOKEN: &str = "no token could be fetched";
/// All that a tenant is told of a proxy that carries no request.
const SENDER_OFFLINE: &str = "the sender cannot reach the network just now";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The receiver answered with a status other than 2xx.
    Answered {
        status: u16,
    },
    /// The body of a 2xx response reports the error status `reported`.
    ReportedInBody {
        status: u16,
        reported: u16,
    },
    /// The receiver answered 403, and the subscription's client certificate was never sent.
    CertificateNotAskedFor,
    /// The request to the receiver got no response.
    Request(RequestFailure),
    /// The request to the OAuth2 token server got no response.
    TokenRequest(RequestFailure),
    Token(TokenFailure),
    Credential(CredentialFailure),
    /// Only a test fails in this way. Any other request waits for the proxy.
    ProxyUnusable(ProxyFault),
    CancelledByErasure,
    Unclassified(Unclassified),
}

impl FailureKind {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Answered { status } | Self::ReportedInBody { reported: status, .. } => match status {
                300..400 => ErrorCode::Redirect,
                400..500 => ErrorCode::Http4xx,
                _ => ErrorCode::Http5xx,
            },
            Self::CertificateNotAskedFor => ErrorCode::Http4xx,
            Self::Request(failure) => failure.code(),
            Self::TokenRequest(RequestFailure::Blocked { .. }) => ErrorCode::Blocked,
            Self::TokenRequest(_) | Self::Token(_) => ErrorCode::Auth,
            Self::Credential(_) => ErrorCode::Secret,
            Self::ProxyUnusable(_) | Self::CancelledByErasure => ErrorCode::Network,
            Self::Unclassified(failure) => failure.code,
        }
    }

    pub fn advice(&self) -> Advice {
        match self {
            Self::Answered { status } | Self::ReportedInBody { reported: status, .. } => match status {
                401 => Advice::Unauthorized,
                403 => Advice::Forbidden,
                404 | 405 => Advice::Path,
                408 => Advice::Timeout,
                410 => Advice::Gone,
                413 => Advice::TooLarge,
                429 => Advice::RateLimit,
                _ => Advice::general(self.code()),
            },
            Self::CertificateNotAskedFor => Advice::CertificateNotAskedFor,
            Self::Request(failure) => failure.advice(),
            Self::TokenRequest(
                failure @ (RequestFailure::Blocked { .. } | RequestFailure::Tls(TlsFailure::CertificateAskedForLate)),
            ) => failure.advice(),
            Self::TokenRequest(_) => Advice::TokenServerUnreachable,
            Self::Token(failure) => failure.advice(),
            Self::Credential(CredentialFailure::CertificateExpired { .. }) => Advice::ClientCertificate,
            Self::Credential(_) => Advice::Secret,
            Self::ProxyUnusable(ProxyFault::Unreachable(RequestFailure::Dns(_))) => Advice::HostName,
            Self::ProxyUnusable(_) => Advice::Proxy,
            Self::CancelledByErasure => Advice::Network,
            Self::Unclassified(failure) => failure.advice,
        }
    }

    /// Returns what a tenant is told instead, if this says something about the operator's network, such as what kind of
    /// address a name resolves to.
    pub(super) fn public_substitute(&self) -> Option<Self> {
        let instead =
            |reason: &str, advice| Some(Self::Unclassified(Unclassified::public(self.code(), reason, advice)));
        match self {
            Self::Request(failure) => instead(&failure.public_reason(Peer::Receiver)?, self.advice()),
            Self::TokenRequest(failure) => instead(&failure.public_reason(Peer::TokenServer)?, self.advice()),
            Self::ProxyUnusable(_) => instead(SENDER_OFFLINE, Advice::SenderOffline),
            Self::Unclassified(failure) => instead(failure.public_reason.as_deref()?, failure.advice),
            Self::Answered { .. }
            | Self::ReportedInBody { .. }
            | Self::CertificateNotAskedFor
            | Self::Token(_)
            | Self::Credential(_)
            | Self::CancelledByErasure => None,
        }
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { status: status @ 300..400 } => {
                write!(f, "the receiver answered {status}, and redirects are not followed")
            }
            Self::Answered { status } => write!(f, "the receiver answered {status}"),
            Self::ReportedInBody { status, reported } => {
                write!(f, "the receiver answered {status}, with a body that reports the error {reported}")
            }
            Self::CertificateNotAskedFor => f.write_str(
                "the receiver did not ask for the client certificate in the TLS handshake, and answered 403",
            ),
            Self::Request(failure) => f.write_str(&failure.reason(Peer::Receiver)),
            Self::TokenRequest(failure @ RequestFailure::Blocked { .. }) => {
                f.write_str(&failure.reason(Peer::TokenServer))
            }
            Self::TokenRequest(failure) => {
                write!(f, "{NO_TOKEN}: {}", failure.reason(Peer::TokenServer))
            }
            Self::Token(failure) => failure.fmt(f),
            Self::Credential(failure) => failure.fmt(f),
            Self::ProxyUnusable(fault) => fault.fmt(f),
            Self::CancelledByErasure => f.write_str("the request was cancelled, because an event in it was erased"),
            Self::Unclassified(failure) => f.write_str(&failure.reason),
        }
    }
}

impl From<RequestFailure> for FailureKind {
    fn from(failure: RequestFailure) -> Self {
        Self::Request(failure)
    }
}

impl From<DnsFailure> for FailureKind {
    fn from(failure: DnsFailure) -> Self {
        Self::Request(RequestFailure::Dns(failure))
    }
}

impl From<TlsFailure> for FailureKind {
    fn from(failure: TlsFailure) -> Self {
        Self::Request(RequestFailure::Tls(failure))
    }
}

impl From<TokenFailure> for FailureKind {
    fn from(failure: TokenFailure) -> Self {
        Self::Token(failure)
    }
}

impl From<CredentialFailure> for FailureKind {
    fn from(failure: CredentialFailure) -> Self {
        Self::Credential(failure)
    }
}
