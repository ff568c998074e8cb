//! How a failure is stored: its kind as JSON in the column `failure_kind`, beside its `error_code` and `reason`.
//!
//! SQL selects by the code. The reason is for people who query the database, and stands in for the kind in a row that
//! has none, as from schema versions 1 and 2, or one that only a later version knows.

use serde::{Deserialize, Serialize};

use super::FailureKind;
use super::request::Peer;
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
        let Some(kind) = kind else { return Self::unclassified(code, reason, code == ErrorCode::Blocked) };
        match serde_json::from_str::<FailureKind>(kind) {
            // A worker of version 2 that outlives the migration changes the code, and leaves the kind.
            Ok(kind) if kind.code() == code => Self::of(kind),
            _ => Self::unclassified(code, reason, true),
        }
    }

    /// Like [`Self::from_stored`], for the attempt of a test. Without a kind, that may be about the operator's proxy.
    pub fn from_stored_test(code: ErrorCode, reason: String, kind: Option<&str>) -> Self {
        match (code, kind) {
            (ErrorCode::Network, None) => Self::unclassified(code, reason, true),
            _ => Self::from_stored(code, reason, kind),
        }
    }

    /// `may_be_private` keeps the reason from tenants.
    fn unclassified(code: ErrorCode, reason: String, may_be_private: bool) -> Self {
        let public_reason = may_be_private.then(|| match code {
            ErrorCode::Blocked => Peer::Receiver.not_allowed(),
            ErrorCode::Network => "the receiver could not be reached".to_owned(),
            _ => "the attempt failed".to_owned(),
        });
        Self::of(FailureKind::Unclassified(Unclassified { code, reason, public_reason, advice: Advice::general(code) }))
    }
}
