use std::io;

use nix::errno::Errno;

use crate::model::attempt::{ErrorCode, Failure, PROXY_TROUBLE};

/// Why a request got no answer. Only a failure is counted against the receiver.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{}", .0.reason)]
    Failed(Failure),
    /// The proxy is down, or refuses our credentials.
    #[error("{PROXY_TROUBLE}: {0}")]
    Proxy(String),
    #[error("{0}")]
    Internal(String),
}

impl Fault {
    pub(super) fn failed(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self::Failed(Failure::new(code, reason))
    }

    /// The same, met on the way to a token. A refused address stays `blocked`, which tenants are told less of.
    pub(super) fn of_token_server(self) -> Self {
        let Self::Failed(Failure { code, reason }) = self else { return self };
        match (code, reason.replace("the receiver", "the token server")) {
            (ErrorCode::Blocked, reason) => Self::failed(code, reason),
            (_, reason) => Self::failed(ErrorCode::Auth, format!("no token could be fetched: {reason}")),
        }
    }

    /// `Internal` if this machine ran out of something, and otherwise a failure with this code.
    pub(super) fn of_io(error: &io::Error, code: ErrorCode, doing: &str) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM) => {
                Self::Internal(format!("{doing}: {error}"))
            }
            _ => Self::failed(code, format!("{doing}: {error}")),
        }
    }
}
