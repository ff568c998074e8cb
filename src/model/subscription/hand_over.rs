//! Hands an operator's subscription over to the tenants of its repository.

use super::access_editing::Occasion;
use super::editing::parse_url;
use super::manager::{MAX_TENANT_CONCURRENCY, apply_tenant_retry_limit};
use super::{Manager, Subscription, SubscriptionFields};
use crate::model::input::{Invalid, Object};
use crate::model::receiver_url::ReceiverUrl;
use crate::model::secret::Secret;

/// Whether a URL was left out or is masked, so that the stored one would be kept.
fn is_withheld(given: Option<ReceiverUrl>) -> bool {
    given.is_none_or(|url| url.unmask(None).is_err())
}

impl Subscription {
    /// Like [`Self::edit`], for a subscription that tenants will manage. They can point it at any path of its origin
    /// and read the responses, so no credential is kept unless it is given again. The signing secret is kept: it gives
    /// access only to the receiver, which is theirs.
    pub fn hand_over(&mut self, fields: SubscriptionFields) -> Result<Option<Secret>, Invalid> {
        let again = |field| Invalid::new(field, "must be given again with what *** hides, to hand it over");
        let endpoint = &mut self.endpoint;
        let url = fields.url.as_deref().map(parse_url).transpose()?;
        if (endpoint.url.has_query() || self.rules.format.spec().has_secret_url_path) && is_withheld(url) {
            return Err(again("url"));
        }
        endpoint.require_credentials_again(&fields, Occasion::HandOver)?;
        let hides_query = endpoint.access.token_url().is_some_and(ReceiverUrl::has_query);
        if hides_query && let Some(Some(Object(client))) = &fields.oauth2 {
            let token_url = client.token_url.as_deref().map(str::parse::<ReceiverUrl>).transpose();
            if is_withheld(token_url.map_err(|problem| Invalid::new("oauth2.tokenUrl", problem))?) {
                return Err(again("oauth2.tokenUrl"));
            }
        }
        apply_tenant_retry_limit(&mut self.rules.policy);
        self.rules.pace.concurrency = self.rules.pace.concurrency.min(Some(MAX_TENANT_CONCURRENCY));
        self.edit(fields, Manager::Tenant, Manager::Tenant)
    }

    /// Whether the response bodies of requests that were made under the `earlier` definition must not be stored. A
    /// tenant could read them, although the requests had other credentials or went into the operator's network.
    pub fn must_discard_responses_of(&self, earlier: &Self) -> bool {
        self.endpoint.tenant_url
            && !(earlier.endpoint.tenant_url && self.endpoint.has_credentials_of(&earlier.endpoint))
    }
}
