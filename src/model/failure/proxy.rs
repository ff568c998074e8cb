//! Why the operator's proxy did not carry a request. Each `status` is the proxy's answer.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::request::{Peer, RequestFailure};

/// The proxy works, but opened no tunnel to this destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelFailure {
    Unreachable {
        status: u16,
    },
    Refused {
        status: u16,
    },
    /// No other destination was at hand to tell which of the two it refuses.
    RefusedOrWorkerRefused {
        status: u16,
    },
    Dropped,
}

impl TunnelFailure {
    pub(super) fn reason(self, peer: Peer) -> String {
        match self {
            Self::Unreachable { status } => format!("the proxy could not reach {peer}, and answered {status}"),
            Self::Refused { status } => format!("the proxy refuses this destination, and answered {status}"),
            Self::RefusedOrWorkerRefused { status } => {
                format!("the proxy refuses this destination or this worker, and answered {status}")
            }
            Self::Dropped => "the proxy dropped the request for this destination".to_owned(),
        }
    }
}

/// The proxy carries none of this worker's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyFault {
    /// Its name could not be resolved, or it could not be connected to.
    Unreachable(RequestFailure),
    NoAnswer,
    NotHttp,
    RefusesCredentials {
        status: u16,
    },
    WantsCredentials {
        status: u16,
    },
    RefusesConnect {
        status: u16,
    },
    RefusesWorker {
        status: u16,
    },
}

impl fmt::Display for ProxyFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the proxy cannot be used: ")?;
        match self {
            Self::Unreachable(failure) => f.write_str(&failure.reason(Peer::Receiver)),
            Self::NoAnswer => f.write_str("it does not answer"),
            Self::NotHttp => f.write_str("it gives no HTTP answer"),
            Self::RefusesCredentials { status } => write!(f, "it refuses our credentials with {status}"),
            Self::WantsCredentials { status } => write!(f, "it wants credentials, and answered {status}"),
            Self::RefusesConnect { status } => write!(f, "it does not take CONNECT, and answered {status}"),
            Self::RefusesWorker { status } => write!(f, "it does not allow this worker, and answered {status}"),
        }
    }
}
