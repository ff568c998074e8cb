//! A subscription after validation, and what follows from its settings.

use std::path::PathBuf;

use super::{Endpoint, Rules};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::RateLimit;
use crate::model::secret::Signing;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub rules: Rules,
    pub endpoint: Endpoint,
}

impl Rules {
    /// Returns the rate limit that is set, or else the format's own.
    pub fn rate_limit(&self) -> Option<RateLimit> {
        self.pace.rate_limit.or(self.format.spec().default_rate_limit)
    }

    /// Whether a response with this status disables the subscription at once.
    pub fn is_disabled_by(&self, status: Option<u16>) -> bool {
        status == Some(410) && self.format.spec().disables_on_410
    }
}

impl Endpoint {
    /// Returns the files that hold the subscription's secrets and certificates.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let secrets = match &self.signing {
            Signing::Files { current, next } => [Some(current), next.as_ref()],
            _ => [None, None],
        };
        secrets.into_iter().flatten().chain(self.access.files())
    }

    pub fn reads_files(&self) -> bool {
        self.files().next().is_some()
    }
}
