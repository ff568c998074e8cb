//! The error type of an outgoing request.

use std::io;

use nix::errno::Errno;

use crate::model::attempt::Failure;
use crate::model::failure::{FailureKind, IoStep, ProxyFault, RequestFailure};

/// Why a request got no response. Only `Failed` counts against the receiver; the other variants are the worker's own
/// problems.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("{}", .0.kind())]
    Failed(Failure),
    #[error("{0}")]
    Proxy(ProxyFault),
    #[error("{0}")]
    Internal(String),
}

impl SendError {
    pub fn failed(kind: impl Into<FailureKind>) -> Self {
        Self::Failed(Failure::of(kind))
    }

    /// Marks a request's failure as that of the request for an OAuth2 token.
    pub(super) fn for_token_server(self) -> Self {
        self.request_failure().map_or(self, |failure| Self::failed(FailureKind::TokenRequest(failure)))
    }

    /// Marks a failure to connect as that of the connection to the proxy.
    pub(super) fn for_proxy(self) -> Self {
        self.request_failure().map_or(self, |failure| Self::Proxy(ProxyFault::Unreachable(failure)))
    }

    fn request_failure(&self) -> Option<RequestFailure> {
        let Self::Failed(failure) = self else { return None };
        let FailureKind::Request(failure) = failure.kind() else { return None };
        Some(failure.clone())
    }

    /// Returns the failure `kind` that `error` caused, or `Internal` if this machine ran out of file descriptors or
    /// memory.
    pub(super) fn from_io(error: &io::Error, kind: impl Into<FailureKind>) -> Self {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM) => {
                Self::Internal(kind.into().to_string())
            }
            _ => Self::failed(kind),
        }
    }

    pub(super) fn from_socket(error: &io::Error, step: IoStep) -> Self {
        Self::from_io(error, RequestFailure::Io { step, detail: error.to_string() })
    }
}
