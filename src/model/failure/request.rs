//! Why a request, to the receiver or to its token server, got no response.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::proxy::TunnelFailure;
use super::tls::{ClientCertificate, TlsFailure};
use crate::model::advice::Advice;
use crate::model::attempt::ErrorCode;
use crate::model::time::Period;

/// Whom a request was for.
#[derive(Clone, Copy, strum::Display)]
pub(super) enum Peer {
    #[strum(to_string = "the receiver")]
    Receiver,
    #[strum(to_string = "the token server")]
    TokenServer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestFailure {
    /// The URL or a header is not valid in HTTP.
    Unsendable,
    Dns(DnsFailure),
    /// The address guard refused. A URL that a tenant gave has its own list of allowed networks.
    Blocked {
        address: BlockReason,
        is_tenant_url: bool,
    },
    Tunnel(TunnelFailure),
    Tls(TlsFailure),
    /// `detail` is the operating system's message.
    Io {
        step: IoStep,
        detail: String,
    },
    /// The connection was closed without a response.
    Closed {
        client_certificate: ClientCertificate,
    },
    TimedOut {
        stage: Stage,
        timeout: Period,
    },
}

impl RequestFailure {
    pub(super) fn code(&self) -> ErrorCode {
        match self {
            Self::Blocked { .. } => ErrorCode::Blocked,
            Self::Tls(_) => ErrorCode::Tls,
            Self::Unsendable
            | Self::Dns(_)
            | Self::Tunnel(_)
            | Self::Io { .. }
            | Self::Closed { .. }
            | Self::TimedOut { stage: Stage::Resolving, .. } => ErrorCode::Network,
            Self::TimedOut { .. } => ErrorCode::Timeout,
        }
    }

    pub(super) fn advice(&self) -> Advice {
        match self {
            Self::Dns(_) | Self::TimedOut { stage: Stage::Resolving, .. } => Advice::HostName,
            Self::TimedOut { .. } => Advice::Timeout,
            Self::Blocked { .. } => Advice::Blocked,
            Self::Tunnel(_) => Advice::Tunnel,
            Self::Tls(failure) => failure.advice(),
            Self::Unsendable
            | Self::Io { .. }
            | Self::Closed { client_certificate: ClientCertificate::NotAskedFor } => Advice::Network,
            Self::Closed { .. } => Advice::ClientCertificate,
        }
    }

    pub(super) fn reason(&self, peer: Peer) -> String {
        match self {
            Self::Unsendable => "the URL or a header cannot be sent in an HTTP request".to_owned(),
            Self::Dns(failure) => failure.to_string(),
            Self::Blocked { address, is_tenant_url } => {
                let setting = if *is_tenant_url { "--tenant-allow-private" } else { "--allow-private" };
                format!("{peer} has {address}; add its network to {setting} to allow it")
            }
            Self::Tunnel(failure) => failure.reason(peer),
            Self::Tls(failure) => failure.reason(peer),
            Self::Io { step, detail } => format!("{step}: {detail}"),
            Self::Closed { client_certificate } => {
                let guess = match client_certificate {
                    ClientCertificate::NotAskedFor => "",
                    ClientCertificate::Missing => "; it asks for a client certificate, and none is set",
                    ClientCertificate::Sent => "; it asks for a client certificate, and may not accept this one",
                };
                format!("{peer} closed the connection without an answer{guess}")
            }
            Self::TimedOut { stage, timeout } => {
                let what = match stage {
                    Stage::Resolving => "the host name could not be resolved: no name server answered".to_owned(),
                    Stage::Tunnel => format!("the proxy did not reach {peer}"),
                    Stage::Connecting => format!("{peer} did not accept the connection"),
                    Stage::Handshake => format!("{peer} did not finish the TLS handshake"),
                    Stage::HttpRequest => format!("{peer} did not answer"),
                };
                format!("{what} within {} s", timeout.0.as_secs_f64())
            }
        }
    }

    /// Returns the reason for tenants, if they may not read the whole one.
    pub(super) fn public_reason(&self, peer: Peer) -> Option<String> {
        match self {
            Self::Blocked { .. } => Some(peer.not_allowed()),
            Self::Unsendable
            | Self::Dns(_)
            | Self::Tunnel(_)
            | Self::Tls(_)
            | Self::Io { .. }
            | Self::Closed { .. }
            | Self::TimedOut { .. } => None,
        }
    }
}

impl Peer {
    /// All that a tenant is told of a blocked address.
    pub(super) fn not_allowed(self) -> String {
        format!("{self}'s address is not allowed")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DnsFailure {
    InvalidName,
    NotFound,
    NotFoundByLaterServer,
    NoAnswer,
    NoAddress,
}

impl fmt::Display for DnsFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidName => "the host name is not valid",
            Self::NotFound => "the host name was not found",
            Self::NotFoundByLaterServer => {
                "the host name could not be resolved: the first name server failed, and the next does not know it"
            }
            Self::NoAnswer => "the host name could not be resolved: no name server gave an answer",
            Self::NoAddress => "the host name has no address",
        })
    }
}

/// The kind of address that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockReason {
    Loopback,
    Private,
    LinkLocal,
    Metadata,
    /// An IPv6 form that reaches an IPv4 address: 6to4, Teredo, or NAT64 under a local prefix.
    Translated,
    Multicast,
    Reserved,
}

impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loopback => "a loopback address",
            Self::Private => "a private address",
            Self::LinkLocal => "a link-local address",
            Self::Metadata => "a cloud metadata address",
            Self::Translated => "an IPv4 translation address",
            Self::Multicast => "a multicast address",
            Self::Reserved => "a reserved address",
        })
    }
}

/// What was being done on a socket that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IoStep {
    Connect,
    Handshake,
    Send,
    Receive,
}

impl fmt::Display for IoStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "cannot connect",
            Self::Handshake => "the connection broke during the TLS handshake",
            Self::Send => "the request could not be sent",
            Self::Receive => "the answer could not be read",
        })
    }
}

/// The stage that a request has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Resolving,
    Connecting,
    Tunnel,
    Handshake,
    #[default]
    HttpRequest,
}
