//! The error type of an outgoing request.

use std::io;

use nix::errno::Errno;

use crate::model::attempt::{ErrorCode, Failure};
use crate::model::reasons::{PROXY_TROUBLE, TOKEN_NOT_FETCHED, TOKEN_SERVER};

/// Why a request got no response. Only `Failed` counts against the receiver; the other variants are the worker's own
/// problems.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("{}", .0.reason)]
    Failed(Failure),
    /// The proxy is down, or refuses our credentials.
    #[error("{PROXY_TROUBLE}: {0}")]
    Proxy(String),
    #[error("{0}")]
    Internal(String),
}

impl SendError {
    pub(super) fn failed(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self::Failed(Failure::new(code, reason))
    }

    /// Rewords an error that occurred while fetching an OAuth2 token. A blocked address keeps the code `blocked`,
    /// because tenants are shown fewer details for that code.
    pub(super) fn for_token_server(self) -> Self {
        let Self::Failed(Failure { code, reason }) = self else { return self };
        match (code, reason.replace("the receiver", TOKEN_SERVER)) {
            (ErrorCode::Blocked, reason) => Self::failed(code, reason),
            (_, reason) => Self::failed(ErrorCode::Auth, format!("{TOKEN_NOT_FETCHED}: {reason}")),
        }
    }

    /// Converts an I/O error. Returns `Internal` if this machine ran out of file descriptors or memory, and otherwise a
    /// failure with `code`.
    pub(super) fn from_io(error: &io::Error, code: ErrorCode, doing: &str) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM) => {
                Self::Internal(format!("{doing}: {error}"))
            }
            _ => Self::failed(code, format!("{doing}: {error}")),
        }
    }
}
