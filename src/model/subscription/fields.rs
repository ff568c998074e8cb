//! A subscription's fields: as users write them, as they are stored, and how the one is applied to the other.
//!
//! To add a field, add it to [`SubscriptionFields`] and follow the compiler's errors, which lead through this file and
//! `service/fields/table.rs`. That works because no pattern or struct literal here has `..`, and because a name that a
//! pattern binds must be used. So add no `..`, and write `field: _` only where the field really plays no part.
#![deny(unused_variables)]

use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use utoipa::ToSchema;

use super::access_editing::{AccessFields, Occasion};
use super::manager::{MAX_TENANT_CONCURRENCY, MIN_TENANT_PAUSE};
use super::{Access, CertificateFields, Format, Manager, OAuth2Fields, Subscription};
use crate::model::attempt::DEFAULT_TIMEOUT;
use crate::model::filter::{ActionPattern, Filter};
use crate::model::headers::{self, Header, HeaderFields};
use crate::model::input::{Edit, Invalid, Object, apply, text_up_to, within};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::{Order, Pace, RateLimit};
use crate::model::receiver_url::ReceiverUrl;
use crate::model::retry::{Policy, PolicyFields, RetryFields};
use crate::model::secret::Signing;
use crate::model::time::Period;

const MAX_NAME_BYTES: usize = 2048;

/// A new subscription needs `url`, and `repository` unless the token has one. In an edit, a field
/// that is left out stays as it is, null clears it, and a mask means unchanged.
// The doc comments and each `#[schema]` are for the OpenAPI document, and check nothing. An `Edit` needs a `value_type`.
#[serde_with::apply(Edit => #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")])]
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubscriptionFields {
    pub id: Option<SubscriptionId>,
    pub repository: Option<Repository>,
    #[schema(max_length = 2048, pattern = r"^https?://[^\s#]+$", example = "https://example.com/hooks")]
    pub url: Option<String>,
    /// Generated when absent. The formats {formats_with_base64_secret} need `whsec_<base64>`.
    #[schema(min_length = 16, max_length = 4096)]
    pub secret: Option<String>,
    #[schema(value_type = Option<String>, max_length = 2048, pattern = r"^[^\x00]*$")]
    pub name: Edit<String>,
    pub format: Option<Format>,
    #[schema(value_type = Option<Vec<ActionPattern>>, min_items = 1, max_items = 1000)]
    pub actions: Edit<Vec<ActionPattern>>,
    #[schema(value_type = Option<Vec<String>>, min_items = 1, max_items = 1000)]
    pub projects: Edit<Vec<String>>,
    #[schema(value_type = Option<RetryFields>)]
    pub retry: Edit<Object<RetryFields>>,
    #[schema(value_type = Option<Period>)]
    pub disable_after: Edit<Period>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub headers: Edit<HeaderFields>,
    #[schema(value_type = Option<u32>, minimum = 2, maximum = 1000)]
    pub batch: Edit<u32>,
    #[schema(value_type = Option<Order>)]
    pub order: Edit<Order>,
    /// For the orders `key` and `none`: 16 when absent, and at most 64 for a tenant.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub concurrency: Edit<u32>,
    /// The most requests a second, evenly spaced. When absent, {default_rate_limits}, and otherwise no limit.
    #[schema(value_type = Option<f64>, exclusive_minimum = 0, maximum = 1000000)]
    pub rate_limit: Edit<RateLimit>,
    /// How long the receiver has to answer: 1s to 30s, and 10s when absent.
    #[schema(value_type = Option<Period>)]
    pub timeout: Edit<Period>,
    /// The TLS client certificate, which is presented to a receiver or a token server that asks for one.
    #[schema(value_type = Option<CertificateFields>)]
    pub client_certificate: Edit<Object<CertificateFields>>,
    /// Certificate authorities in PEM that this subscription trusts in addition to the worker's.
    #[schema(value_type = Option<String>)]
    pub ca: Edit<String>,
    #[schema(value_type = Option<OAuth2Fields>)]
    pub oauth2: Edit<Object<OAuth2Fields>>,
    /// An admin hands the subscription over to the repository's tenants with true, and takes it back with false.
    pub tenant: Option<bool>,
    /// Only the subscription file may have `secretFile` and `nextSecretFile`.
    #[schema(ignore)]
    pub secret_file: Option<String>,
    #[schema(ignore)]
    pub next_secret_file: Option<String>,
}

/// The settings of a subscription that are not secret.
// They are stored as JSON and shown in the API as they are. Older rows lack a new field, so it must be an `Option` or
// have a default. `name` and `format` stay first, since the search for a name relies on that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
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

/// The settings of a subscription that may be secret, and are stored only in encrypted form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub url: ReceiverUrl,
    /// The URL or the token URL was set while tenants managed the subscription, so the tenants' allow-list applies.
    pub tenant_url: bool,
    pub headers: Vec<Header>,
    pub signing: Signing,
    #[serde(default)]
    pub access: Access,
}

impl Subscription {
    /// Validates each of the given fields, and applies it. The checks that span several are in `editing.rs`.
    pub(super) fn apply(&mut self, given: SubscriptionFields, by: Manager) -> Result<(), Invalid> {
        let SubscriptionFields {
            name,
            format,
            actions,
            projects,
            retry,
            disable_after,
            headers,
            batch,
            order,
            concurrency,
            rate_limit,
            timeout,
            client_certificate,
            ca,
            oauth2,
            // These mean different things in the file, a create and an edit, so the callers apply them.
            id: _,
            repository: _,
            url: _,
            secret: _,
            secret_file: _,
            next_secret_file: _,
            tenant: _,
        } = given;
        let Self { id: _, repository: _, rules, endpoint } = self;

        endpoint.access.update(AccessFields { client_certificate, ca, oauth2 }, by)?;
        if let Some(timeout) = timeout {
            rules.timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        }
        if let Some(format) = format {
            rules.format = format;
        }
        rules.filter.update(actions, projects)?;
        rules.policy.update(PolicyFields { retry, disable_after })?;
        rules.pace.update(order, concurrency, rate_limit)?;
        apply(batch, &mut rules.batch, within("batch", 2, 1000))?;
        apply(name, &mut rules.name, text_up_to("name", MAX_NAME_BYTES))?;
        if let Some(headers) = headers {
            endpoint.headers = headers::read(headers.unwrap_or_default(), &endpoint.headers)?;
        }
        Ok(())
    }

    /// Returns the settings whose change could fix a failure: what is sent, where to, and the policy. Only an edit that
    /// changes them ends the wait for a retry. Their hash is stored, so after an upgrade that adds one, a failing
    /// subscription of the file is retried early once, which does no harm.
    pub fn retry_conditions(&self) -> impl PartialEq + Serialize + '_ {
        let Rules { name: _, format, filter, policy, batch, pace, timeout } = &self.rules;
        (format, filter, policy, batch, pace.order, timeout, &self.endpoint)
    }
}

impl Rules {
    pub(super) fn new(format: Format, policy: Policy) -> Self {
        Self {
            name: None,
            format,
            filter: Filter::default(),
            policy,
            batch: None,
            pace: Pace::default(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Refuses what a tenant may not set. A tenant may always keep what the operator had set `before`.
    pub(super) fn check_tenant_edit(&self, before: &Self) -> Result<(), Invalid> {
        let Self { name: _, format: _, filter: _, policy, batch: _, pace, timeout: _ } = self;
        if pace.concurrency > before.pace.concurrency.max(Some(MAX_TENANT_CONCURRENCY)) {
            return Err(Invalid::new("concurrency", format_args!("must be at most {MAX_TENANT_CONCURRENCY}")));
        }
        if policy.retry.first < before.policy.retry.first.min(MIN_TENANT_PAUSE) {
            return Err(Invalid::new("retry.first", format_args!("must be at least {MIN_TENANT_PAUSE}")));
        }
        Ok(())
    }
}

impl Endpoint {
    pub(super) fn new(url: ReceiverUrl, manager: Manager) -> Self {
        Self {
            url,
            tenant_url: manager == Manager::Tenant,
            headers: Vec::new(),
            signing: Signing::Unsigned,
            access: Access::default(),
        }
    }

    /// Makes sure that no stored credential outlives the `occasion`: each must be `given` again, or be cleared.
    pub(super) fn require_credentials_again(
        &mut self,
        given: &SubscriptionFields,
        occasion: Occasion,
    ) -> Result<(), Invalid> {
        let Self { url: _, tenant_url: _, headers, signing: _, access } = self;
        if !headers.is_empty() && given.headers.is_none() {
            return Err(occasion.missing("headers"));
        }
        // A masked value then has nothing to keep.
        headers.clear();
        access.require_again(&given.client_certificate, &given.oauth2, occasion)
    }

    pub(super) fn has_credentials_of(&self, other: &Self) -> bool {
        let Self { url: _, tenant_url: _, headers, signing: _, access } = self;
        *headers == other.headers && *access == other.access
    }
}
