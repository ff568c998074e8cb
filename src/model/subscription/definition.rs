//! A subscription's definition, after validation.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access::Access;
use super::format::Format;
use crate::model::attempt::DEFAULT_TIMEOUT;
use crate::model::filter::Filter;
use crate::model::headers::Header;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::{Pace, RateLimit};
use crate::model::receiver_url::ReceiverUrl;
use crate::model::retry::Policy;
use crate::model::secret::Signing;
use crate::model::time::Period;

/// The settings of a subscription that are not secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rules {
    pub name: Option<String>,
    pub format: Format,
    #[serde(flatten)]
    pub filter: Filter,
    #[serde(flatten)]
    pub policy: Policy,
    /// The most events in one request.
    pub batch: Option<u32>,
    #[serde(flatten)]
    pub pace: Pace,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
}

fn default_timeout() -> Period {
    DEFAULT_TIMEOUT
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

/// The settings of a subscription that may be secret, and are stored only in encrypted form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub url: ReceiverUrl,
    /// The URL or the token URL was set while tenants owned the subscription, so the tenants' allow-list applies.
    pub tenant_url: bool,
    pub headers: Vec<Header>,
    pub signing: Signing,
    #[serde(default)]
    pub access: Access,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub rules: Rules,
    pub endpoint: Endpoint,
}

impl Subscription {
    /// Returns the settings whose change could fix a failure: what is sent, where to, and the policy. Only an edit that
    /// changes them ends the wait for a retry.
    pub fn retry_conditions(&self) -> impl PartialEq + Serialize + '_ {
        let Rules { name: _, format, filter, policy, batch, pace, timeout } = &self.rules;
        (format, filter, policy, batch, pace.order, timeout, &self.endpoint)
    }
}
