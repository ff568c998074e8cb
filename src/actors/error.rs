//! The error type for the worker's own failures.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::kind::ActorKind;
use crate::store::StoreError;

/// A failure of the worker, its database or its proxy. It is logged and retried, and never counted against a receiver.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the {0} actor is being restarted")]
    Restarting(ActorKind),
    #[error("the request was cancelled, because the worker's lease ran out")]
    LeaseRanOut,
    #[error("{0}")]
    Proxy(String),
    #[error("{0}")]
    Internal(String),
}

impl WorkerError {
    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Store(StoreError::Unavailable(_)) | Self::Restarting(_) | Self::LeaseRanOut | Self::Proxy(_)
        )
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Store(StoreError::Unavailable(_)) | Self::LeaseRanOut => "unavailable",
            Self::Proxy(_) => "proxy",
            _ => "internal",
        }
    }

    pub fn log(&self, part: &str) {
        self.log_for(part, None);
    }

    /// Logs the error, at most once a second for each error code, however many callers meet it.
    pub fn log_for(&self, part: &str, subscription: Option<&str>) {
        static LAST: Mutex<BTreeMap<&str, Instant>> = Mutex::new(BTreeMap::new());
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if last.get(self.code()).is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            last.insert(self.code(), Instant::now());
            tracing::warn!(code = "worker.step_failed", part, subscription, errorCode = self.code(), reason = %self);
        }
    }
}
