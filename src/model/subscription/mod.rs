//! What a subscription is. The file and the API share this one model and its validation.

mod access;
mod editing;
mod fields;
mod hand_over;
mod secrets;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::access::{Access, CertificateFields, Material, OAuth2, OAuth2Fields};
pub use self::fields::{RotationFields, SubscriptionFields};
use super::attempt::USUAL_TIMEOUT;
use super::filter::Filter;
use super::headers::Header;
use super::names::{Repository, SubscriptionId};
use super::order::{Pace, RateLimit};
use super::receiver_url::ReceiverUrl;
use super::retry::Policy;
use super::secret::Signing;
use super::time::Period;
use super::words;

words! {
    /// The shape of the request, and how it is signed.
    Format { Arkvory = "arkvory", Standard = "standard", Archyl = "archyl", Svix = "svix", Slack = "slack", Teams = "teams" }
}

impl Format {
    /// Chat services take no signature: the URL's path is the credential.
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Slack | Self::Teams)
    }

    /// Whether it is signed as Standard Webhooks says, with a secret in base64.
    pub fn has_standard_signature(self) -> bool {
        matches!(self, Self::Standard | Self::Svix)
    }
}

words! {
    /// Whose a subscription is, or who is changing it.
    Maker { File = "file", Operator = "operator", Tenant = "tenant" }
}

/// The part of a subscription that is no secret.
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
    #[serde(default = "usual_timeout")]
    pub timeout: Period,
}

fn usual_timeout() -> Period {
    USUAL_TIMEOUT
}

impl Rules {
    /// The one that is set, or else the chat service's own.
    pub fn rate_limit(&self) -> Option<RateLimit> {
        self.pace.rate_limit.or(match self.format {
            Format::Slack => Some(RateLimit::SLACK),
            Format::Teams => Some(RateLimit::TEAMS),
            _ => None,
        })
    }
}

/// The part that is stored only encrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub url: ReceiverUrl,
    /// The URL was set while the subscription was the tenants', so their allow-list applies.
    pub tenant_url: bool,
    pub headers: Vec<Header>,
    pub signing: Signing,
    #[serde(default)]
    pub access: Access,
}

impl Endpoint {
    /// Those that its secrets and certificates are in.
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
    /// What is sent, where to, and the policy. Only an edit of these can fix a failure, so only such an
    /// edit ends the wait for a retry.
    pub fn retry_conditions(&self) -> impl PartialEq + Serialize + '_ {
        let Rules { name: _, format, filter, policy, batch, pace, timeout } = &self.rules;
        (format, filter, policy, batch, pace.order, timeout, &self.endpoint)
    }
}
