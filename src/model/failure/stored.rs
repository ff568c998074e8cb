//! How a failure is stored: its kind as JSON in the column `failure_kind`, beside its `error_code` and `reason`.
//!
//! SQL selects by the code. The reason is for people who query the database, and stands in for the kind in a row that
//! has none, as from schema versions 1 and 2, or one that only a later version knows.

use serde::{Deserialize, Serialize};

use super::request::Peer;
use super::{FailureKind, NO_TOKEN, SENDER_OFFLINE};
use crate::model::advice::Advice;
use crate::model::attempt::{ErrorCode, Failure};

/// A failure that is known only by its code and sentence. Migration 3 stores these too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unclassified {
    pub(super) code: ErrorCode,
    pub(super) reason: String,
    /// What a tenant reads instead of `reason`, if they may not read that.
    pub(super) public_reason: Option<String>,
    pub(super) advice: Advice,
}

impl Unclassified {
    pub(super) fn public(code: ErrorCode, reason: &str, advice: Advice) -> Self {
        Self { code, reason: reason.to_owned(), public_reason: None, advice }
    }
}

impl Failure {
    pub fn stored_kind(&self) -> String {
        serde_json::to_string(self.kind()).expect("a kind has no map whose keys are not text")
    }

    /// Reads the three columns of a failure.
    pub fn from_stored(code: ErrorCode, reason: String, kind: Option<&str>) -> Self {
        let public_reason = match kind.map(serde_json::from_str::<FailureKind>) {
            Some(Ok(kind)) if kind.code() == code => return Self::of(kind),
            // The kind is a later version's, or a worker of version 2 has changed the code and left the kind.
            Some(_) => Some("the attempt failed".to_owned()),
            None => public_reason_without_kind(code, &reason),
        };
        Self::of(FailureKind::Unclassified(Unclassified { code, reason, public_reason, advice: Advice::general(code) }))
    }

    /// Forgets what the token server answered, as a hand-over does in the database.
    pub fn discard_response(&mut self) {
        if self.code == ErrorCode::Auth {
            *self = Self::from_stored(ErrorCode::Auth, NO_TOKEN.to_owned(), None);
        }
    }
}

/// Only schema versions 1 and 2 wrote these sentences without a kind, so they can no longer change.
fn public_reason_without_kind(code: ErrorCode, reason: &str) -> Option<String> {
    match code {
        ErrorCode::Blocked if reason.starts_with("the token server") => Some(Peer::TokenServer.not_allowed()),
        ErrorCode::Blocked => Some(Peer::Receiver.not_allowed()),
        ErrorCode::Network if reason.starts_with("the proxy cannot be used") => Some(SENDER_OFFLINE.to_owned()),
        _ => None,
    }
}
