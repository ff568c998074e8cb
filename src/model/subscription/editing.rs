//! Creates and edits a subscription from the fields that a user gave.

use super::access_editing::Occasion;
use super::manager::apply_tenant_retry_limit;
use super::{Endpoint, Format, Manager, Rules, Subscription, SubscriptionFields};
use crate::model::attempt::{LONGEST_TIMEOUT, SHORTEST_TIMEOUT};
use crate::model::input::{Invalid, required};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::Order;
use crate::model::receiver_url::ReceiverUrl;
use crate::model::retry::Policy;
use crate::model::secret::Secret;

pub(super) fn parse_url(text: &str) -> Result<ReceiverUrl, Invalid> {
    text.parse().map_err(|problem| Invalid::new("url", problem))
}

/// The API must not be able to make a worker read a file.
fn refuse_files(fields: &SubscriptionFields) -> Result<(), Invalid> {
    for (field, path) in [("secretFile", &fields.secret_file), ("nextSecretFile", &fields.next_secret_file)] {
        if path.is_some() {
            return Err(Invalid::new(field, "is only for the subscription file; give secret instead"));
        }
    }
    Ok(())
}

impl Subscription {
    /// Builds a subscription from an entry of the subscription file.
    pub fn declared(mut fields: SubscriptionFields) -> Result<Self, Invalid> {
        if fields.secret.is_some() {
            return Err(Invalid::new("secret", "is only for the API; name a secretFile instead"));
        }
        if fields.tenant.is_some() {
            return Err(Invalid::new("tenant", "is only for the API; a file's subscriptions are the operator's"));
        }
        let current = fields.secret_file.take();
        let next = fields.next_secret_file.take();
        let mut subscription = Self::new(fields, Manager::File, Policy::default())?;
        subscription.set_secret_files(current, next)?;
        Ok(subscription)
    }

    /// Builds a subscription for an API call, and returns it with its signing secret. `by` becomes its manager. `own`
    /// is the repository of the caller's token, which is used if the fields name none.
    pub fn create(
        mut fields: SubscriptionFields,
        by: Manager,
        own: Option<&Repository>,
        mut policy: Policy,
    ) -> Result<(Self, Option<Secret>), Invalid> {
        refuse_files(&fields)?;
        if by == Manager::Tenant {
            apply_tenant_retry_limit(&mut policy);
        }
        fields.id = fields.id.or_else(|| Some(SubscriptionId::random()));
        fields.repository = fields.repository.or(own.cloned());
        let given = fields.secret.take();
        let mut subscription = Self::new(fields, by, policy)?;
        let secret = subscription.set_secret(given)?;
        Ok((subscription, secret))
    }

    /// Applies an edit that came through the API, and returns the signing secret if the edit set one.
    ///
    /// `by` decides which limits apply. `manager` decides which allow-list a new URL is under, because tenants can
    /// read the responses to their subscription no matter who entered the URL.
    pub fn edit(
        &mut self,
        mut fields: SubscriptionFields,
        by: Manager,
        manager: Manager,
    ) -> Result<Option<Secret>, Invalid> {
        refuse_files(&fields)?;
        let unchangeable = |field| Invalid::new(field, "cannot be changed; create another subscription");
        if fields.id.as_ref().is_some_and(|id| *id != self.id) {
            return Err(unchangeable("id"));
        }
        if fields.repository.as_ref().is_some_and(|name| *name != self.repository) {
            return Err(unchangeable("repository"));
        }
        let had_secret_path = self.rules.format.spec().has_secret_url_path;
        let secret = fields.secret.take();
        let given = fields.url.as_deref().map(parse_url).transpose()?;
        let whole_url_given = given.as_ref().is_some_and(|url| !url.has_masked_path());
        let had_tenant_url = self.endpoint.tenant_url;
        if let Some(url) = given {
            self.move_to(url, &fields, manager)?;
        }
        if fields.tenant == Some(true) {
            self.endpoint.tenant_url = true;
        }
        let earlier_token_url = self.endpoint.access.token_url().cloned();
        self.update(fields, by)?;
        let has_tenant_token_url = match self.endpoint.access.token_url() {
            None => false,
            kept if kept == earlier_token_url.as_ref() => had_tenant_url,
            Some(_) => manager == Manager::Tenant,
        };
        // One flag covers both the URL and the token URL, so it is cleared only when neither is a tenant's.
        if has_tenant_token_url {
            self.endpoint.tenant_url = true;
        }
        if had_secret_path && !self.rules.format.spec().has_secret_url_path && !whole_url_given {
            return Err(Invalid::new("url", "must be given again, because this format shows its path"));
        }
        self.set_secret(secret)
    }

    fn new(mut fields: SubscriptionFields, by: Manager, policy: Policy) -> Result<Self, Invalid> {
        let id = required("id", fields.id.take())?;
        let repository = required("repository", fields.repository.take())?;
        let url = parse_url(required("url", fields.url.as_deref())?)?;
        let url = url.unmask(None).map_err(|problem| Invalid::new("url", problem))?;
        let format = if by == Manager::File { Format::DEFAULT_IN_FILE } else { Format::DEFAULT };
        let mut subscription =
            Self { id, repository, rules: Rules::new(format, policy), endpoint: Endpoint::new(url, by) };
        subscription.update(fields, by)?;
        Ok(subscription)
    }

    /// Sets a new URL. Credentials never follow it to another origin unless `fields` give them again.
    fn move_to(&mut self, url: ReceiverUrl, fields: &SubscriptionFields, manager: Manager) -> Result<(), Invalid> {
        let endpoint = &mut self.endpoint;
        let url = url.unmask(Some(&endpoint.url)).map_err(|problem| Invalid::new("url", problem))?;
        if url.origin() != endpoint.url.origin() {
            endpoint.require_credentials_again(fields, Occasion::NewOrigin)?;
        }
        if url != endpoint.url {
            endpoint.url = url;
            endpoint.tenant_url = manager == Manager::Tenant;
        }
        Ok(())
    }

    fn update(&mut self, fields: SubscriptionFields, by: Manager) -> Result<(), Invalid> {
        let before = self.rules.clone();
        self.apply(fields, by)?;
        self.check()?;
        if by == Manager::Tenant {
            self.rules.check_tenant_edit(&before)?;
        }
        Ok(())
    }

    /// Checks that the settings fit each other.
    fn check(&self) -> Result<(), Invalid> {
        let Self { rules, endpoint, .. } = self;
        rules.format.check_url(&endpoint.url)?;
        if !(SHORTEST_TIMEOUT..=LONGEST_TIMEOUT).contains(&rules.timeout) {
            return Err(Invalid::new("timeout", format_args!("must be from {SHORTEST_TIMEOUT} to {LONGEST_TIMEOUT}")));
        }
        if endpoint.access.client_certificate.is_some() && !endpoint.url.is_https() {
            return Err(Invalid::new("clientCertificate", "needs a URL that starts with https://"));
        }
        if endpoint.access.oauth2.is_some()
            && endpoint.headers.iter().any(|it| it.name.eq_ignore_ascii_case("authorization"))
        {
            return Err(Invalid::new("headers", "must not have Authorization beside oauth2, which sets that itself"));
        }
        rules.format.check_headers(&endpoint.headers)?;
        rules.format.check_batch(rules.batch)?;
        if rules.batch.is_some() && rules.pace.order != Order::Feed {
            return Err(Invalid::new("batch", "needs the feed order; clear it, or leave the order as feed"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::input::parse;

    fn create(fields: &str, by: Manager) -> Result<Subscription, Invalid> {
        let body = format!(r#"{{"repository":"r",{fields}}}"#);
        Subscription::create(parse(&body)?, by, None, Policy::default()).map(|(made, _)| made)
    }

    fn edit(subscription: &Subscription, body: &str, by: Manager) -> Result<Subscription, Invalid> {
        let mut edited = subscription.clone();
        edited.edit(parse(body)?, by, by).map(|_| edited)
    }

    #[test]
    fn the_api_cannot_name_a_file() {
        let refused = create(r#""url":"https://a.example","secretFile":"/etc/passwd""#, Manager::Operator);
        assert_eq!(refused.unwrap_err().field, "secretFile");
    }

    #[test]
    fn masks_sent_back_change_nothing() {
        let made = create(r#""url":"https://a.example/p?k=1","headers":{"X-Key":"v"}"#, Manager::Operator).unwrap();
        let body = r#"{"url":"https://a.example/p?***","headers":{"X-Key":"***"},"secret":"***"}"#;
        assert_eq!(edit(&made, body, Manager::Tenant).unwrap(), made);
    }

    #[test]
    fn header_values_never_follow_a_url_to_another_origin() {
        let made = create(r#""url":"https://a.example","headers":{"X-Key":"v"}"#, Manager::Operator).unwrap();
        let moved = |rest| edit(&made, &format!(r#"{{"url":"https://b.example"{rest}}}"#), Manager::Operator);
        assert_eq!(moved("").unwrap_err().field, "headers");
        assert_eq!(moved(r#","headers":{"X-Key":"***"}"#).unwrap_err().field, "headers.X-Key");
        assert!(moved(r#","headers":null"#).unwrap().endpoint.headers.is_empty());
    }

    #[test]
    fn a_tenant_s_token_url_stays_under_the_tenants_allow_list() {
        let client = r#""oauth2":{"tokenUrl":"https://inside.example/a","clientId":"a","clientSecret":"b"}"#;
        let made = create(&format!(r#""url":"https://a.example",{client}"#), Manager::Tenant).unwrap();
        let is_tenant_url = |rest| {
            edit(&made, &format!(r#"{{"url":"https://a.example/b"{rest}}}"#), Manager::Operator)
                .unwrap()
                .endpoint
                .tenant_url
        };
        let rests = ["", r#","oauth2":{"tokenUrl":"https://inside.example/b"}"#, r#","oauth2":null"#];
        assert_eq!(rests.map(is_tenant_url), [true, false, false]);
    }

    #[test]
    fn a_change_of_format_does_not_uncover_a_chat_url() {
        let made = create(r#""url":"https://chat.example/T0/B0/key","format":"slack""#, Manager::Operator).unwrap();
        for body in [r#"{"format":"standard"}"#, r#"{"format":"standard","url":"https://chat.example/***"}"#] {
            assert_eq!(edit(&made, body, Manager::Operator).unwrap_err().field, "url");
        }
    }

    #[test]
    fn a_tenant_cannot_retry_faster_than_once_a_second() {
        for retry in [r#"{"first":"999ms"}"#, r#"{"max":"10ms"}"#] {
            let refused = create(&format!(r#""url":"https://a.example","retry":{retry}"#), Manager::Tenant);
            assert_eq!(refused.unwrap_err().field, "retry.first");
        }
    }
}
