//! What a subscription is. The file and the API share this one model and its validation.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fields::{Invalid, Object, Value};
use super::filter::Filter;
use super::headers::{self, Header};
use super::names::{Repository, SubscriptionId};
use super::order::{Order, Pace};
use super::receiver_url::ReceiverUrl;
use super::retry::Policy;
use super::secret::{Retiring, Secret, Signing};
use super::time::{Period, Timestamp};
use super::{MASK, words};

/// A tenant cannot have an event retried more often than this.
const TENANT_FIRST_PAUSE: Period = Period::seconds(1);
const TENANT_CONCURRENCY: u32 = 64;
const MAX_NAME_BYTES: usize = 2048;

const FIELDS: &[&str] = &[
    "id",
    "repository",
    "url",
    "actions",
    "projects",
    "format",
    "retry",
    "disableAfter",
    "headers",
    "batch",
    "order",
    "concurrency",
    "rateLimit",
    "name",
];

words! {
    /// The shape of the request, and how it is signed.
    Format { Arkvory = "arkvory", Standard = "standard", Archyl = "archyl", Slack = "slack", Teams = "teams" }
}

impl Format {
    /// Chat services take no signature: the URL's path is the credential.
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Slack | Self::Teams)
    }
}

words! {
    /// Who made a subscription, or is changing it.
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
}

/// The part that is stored only encrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub url: ReceiverUrl,
    /// A tenant set the URL, so the tenants' allow-list applies.
    pub tenant_url: bool,
    pub headers: Vec<Header>,
    pub signing: Signing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub rules: Rules,
    pub endpoint: Endpoint,
}

impl Subscription {
    /// An entry of the subscription file.
    pub fn declared(entry: &Value) -> Result<Self, Invalid> {
        let fields = entry.object(&[FIELDS, &["secretFile", "nextSecretFile"]].concat())?;
        let id = fields.require("id")?.parse()?;
        let repository = fields.require("repository")?.parse()?;
        let mut subscription = Self::new(id, repository, &fields, Maker::File, Policy::default())?;
        let path = |value: &Value| match PathBuf::from(value.text()?.trim()) {
            path if path.is_absolute() => Ok(path),
            _ => Err(value.invalid("must be an absolute path")),
        };
        if !subscription.rules.format.is_chat() {
            subscription.endpoint.signing = Signing::Files {
                current: path(fields.require("secretFile")?)?,
                next: fields.get("nextSecretFile").map(path).transpose()?,
            };
        }
        Ok(subscription)
    }

    /// The body of an API call that creates one, and its secret. `own` is the caller's repository.
    pub fn create(
        body: &Value,
        by: Maker,
        own: Option<&Repository>,
        mut policy: Policy,
    ) -> Result<(Self, Option<Secret>), Invalid> {
        let fields = api_fields(body)?;
        let id = match fields.get("id") {
            Some(id) if by == Maker::Tenant => {
                return Err(id.invalid("is made by Hookrail for a manage token; leave it out"));
            }
            Some(id) => id.parse()?,
            None => SubscriptionId::random(),
        };
        let repository = match own {
            Some(own) if fields.get("repository").is_none() => own.clone(),
            _ => fields.require("repository")?.parse()?,
        };
        if by == Maker::Tenant {
            policy.retry.first = policy.retry.first.max(TENANT_FIRST_PAUSE);
            policy.retry.max = policy.retry.max.max(TENANT_FIRST_PAUSE);
        }
        let mut subscription = Self::new(id, repository, &fields, by, policy)?;
        let secret = subscription.update_secret(&fields)?;
        Ok((subscription, secret))
    }

    /// Applies the body of an API call that edits it, and returns the secret if that set one.
    pub fn edit(&mut self, body: &Value, by: Maker) -> Result<Option<Secret>, Invalid> {
        let fields = api_fields(body)?;
        for (name, current) in [("id", self.id.as_str()), ("repository", self.repository.as_str())] {
            if fields.optional::<String>(name)?.is_some_and(|given| given != current) {
                return Err(Invalid::new(name, "cannot be changed; create another subscription"));
            }
        }
        let was_chat = self.rules.format.is_chat();
        let given = fields.optional::<ReceiverUrl>("url")?;
        let whole_url_given = given.as_ref().is_some_and(|url| !url.has_masked_path());
        if let Some(url) = given {
            self.move_to(url, &fields, by)?;
        }
        self.update(&fields, by)?;
        if was_chat && !self.rules.format.is_chat() && !whole_url_given {
            return Err(Invalid::new("url", "must be given again, because this format shows its path"));
        }
        self.update_secret(&fields)
    }

    /// What is sent, where to, and the policy. Only an edit of these can fix a failure, so only such an
    /// edit ends the wait for a retry.
    pub fn retry_conditions(&self) -> impl PartialEq + Serialize + '_ {
        let Rules { name: _, format, filter, policy, batch, pace } = &self.rules;
        (format, filter, policy, batch, pace.order, &self.endpoint)
    }

    /// Replaces the secret. The old one signs too until `until`, where the format has room for two.
    pub fn rotate(&mut self, secret: Secret, until: Timestamp) -> Result<(), Invalid> {
        let Signing::Stored { current, .. } = &self.endpoint.signing else {
            return Err(Invalid::new("", format_args!("the {} format has no secret to rotate", self.rules.format)));
        };
        let previous = (self.rules.format != Format::Archyl).then(|| Retiring { secret: current.clone(), until });
        self.endpoint.signing = Signing::Stored { current: secret, previous };
        self.check_secret()
    }

    fn new(
        id: SubscriptionId,
        repository: Repository,
        fields: &Object,
        by: Maker,
        policy: Policy,
    ) -> Result<Self, Invalid> {
        let url = fields.require("url")?;
        let url = url.parse::<ReceiverUrl>()?.unmask(None).map_err(|problem| url.invalid(problem))?;
        let format = if by == Maker::File { Format::Arkvory } else { Format::Standard };
        let mut subscription = Self {
            id,
            repository,
            rules: Rules { name: None, format, filter: Filter::default(), policy, batch: None, pace: Pace::default() },
            endpoint: Endpoint {
                url,
                tenant_url: by == Maker::Tenant,
                headers: Vec::new(),
                signing: Signing::Unsigned,
            },
        };
        subscription.update(fields, by)?;
        Ok(subscription)
    }

    fn move_to(&mut self, url: ReceiverUrl, fields: &Object, by: Maker) -> Result<(), Invalid> {
        let endpoint = &mut self.endpoint;
        let url = url.unmask(Some(&endpoint.url)).map_err(|problem| Invalid::new("url", problem))?;
        if url.origin() != endpoint.url.origin() {
            if !endpoint.headers.is_empty() && !fields.mentions("headers") {
                return Err(Invalid::new("headers", "must be given again when the URL moves to another origin"));
            }
            endpoint.headers.clear();
        }
        if url != endpoint.url {
            endpoint.url = url;
            endpoint.tenant_url = by == Maker::Tenant;
        }
        Ok(())
    }

    fn update(&mut self, fields: &Object, by: Maker) -> Result<(), Invalid> {
        let (rules, endpoint) = (&mut self.rules, &mut self.endpoint);
        let (first_pause, concurrency) = (rules.policy.retry.first, rules.pace.concurrency);
        rules.format = fields.optional("format")?.unwrap_or(rules.format);
        rules.filter.update(fields)?;
        rules.policy.update(fields)?;
        rules.pace.update(fields)?;
        fields.update("batch", &mut rules.batch, |batch| batch.number(2, 1000))?;
        fields.update("name", &mut rules.name, |name| match name.text()? {
            text if text.len() <= MAX_NAME_BYTES => Ok(text),
            _ => Err(name.invalid(format_args!("must be at most {MAX_NAME_BYTES} bytes long"))),
        })?;
        if fields.mentions("headers") {
            let given = fields.get("headers").map(|given| headers::read(given, &endpoint.headers));
            endpoint.headers = given.transpose()?.unwrap_or_default();
        }

        if rules.format == Format::Arkvory && endpoint.url.has_query() {
            return Err(Invalid::new("url", "must not have a query in the arkvory format"));
        }
        if rules.batch.is_some() && rules.format != Format::Standard {
            return Err(Invalid::new("batch", "needs the standard format"));
        }
        if rules.batch.is_some() && rules.pace.order != Order::Feed {
            return Err(Invalid::new("batch", "needs the feed order; clear it, or leave the order as feed"));
        }
        if by == Maker::Tenant && rules.pace.concurrency > concurrency.max(Some(TENANT_CONCURRENCY)) {
            return Err(Invalid::new("concurrency", format_args!("must be at most {TENANT_CONCURRENCY}")));
        }
        if by == Maker::Tenant && rules.policy.retry.first < TENANT_FIRST_PAUSE.min(first_pause) {
            return Err(Invalid::new("retry.first", format_args!("must be at least {TENANT_FIRST_PAUSE}")));
        }
        Ok(())
    }

    fn update_secret(&mut self, fields: &Object) -> Result<Option<Secret>, Invalid> {
        let unsigned = self.endpoint.signing == Signing::Unsigned;
        let masked = fields.optional::<String>("secret")?.is_some_and(|text| text == MASK);
        let given = if masked { None } else { fields.optional("secret")? };
        if self.rules.format.is_chat() {
            self.endpoint.signing = Signing::Unsigned;
            return Ok(None);
        }
        let secret = given.or_else(|| unsigned.then(Secret::random));
        if let Some(current) = secret.clone() {
            self.endpoint.signing = Signing::Stored { current, previous: None };
        }
        self.check_secret()?;
        Ok(secret)
    }

    fn check_secret(&mut self) -> Result<(), Invalid> {
        if let (Format::Standard, Signing::Stored { current, previous }) =
            (self.rules.format, &mut self.endpoint.signing)
        {
            current.standard_key().map_err(|problem| Invalid::new("secret", problem))?;
            previous.take_if(|previous| previous.secret.standard_key().is_err());
        }
        Ok(())
    }
}

/// The body of the call that rotates a secret.
pub struct Rotation {
    pub secret: Secret,
    pub overlap: Period,
}

impl Rotation {
    pub fn read(body: &Value) -> Result<Self, Invalid> {
        let fields = body.object(&["secret", "overlap"])?;
        Ok(Self {
            secret: fields.optional("secret")?.unwrap_or_else(Secret::random),
            overlap: fields.optional("overlap")?.unwrap_or(Period::seconds(24 * 3600)),
        })
    }
}

fn api_fields<'a>(body: &Value<'a>) -> Result<Object<'a>, Invalid> {
    body.object(&[FIELDS, &["secret"]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(fields: &str, by: Maker) -> Result<Subscription, Invalid> {
        let body = format!(r#"{{"repository":"r",{fields}}}"#);
        Subscription::create(&Value::document(&body)?, by, None, Policy::default()).map(|(made, _)| made)
    }

    fn edit(subscription: &Subscription, body: &str, by: Maker) -> Result<Subscription, Invalid> {
        let mut edited = subscription.clone();
        edited.edit(&Value::document(body)?, by).map(|_| edited)
    }

    #[test]
    fn the_api_cannot_name_a_file() {
        let refused = create(r#""url":"https://a.example","secretFile":"/etc/passwd""#, Maker::Operator);
        assert_eq!(refused.unwrap_err().field, "secretFile");
    }

    #[test]
    fn masks_sent_back_change_nothing() {
        let made = create(r#""url":"https://a.example/p?k=1","headers":{"X-Key":"v"}"#, Maker::Operator).unwrap();
        let body = r#"{"url":"https://a.example/p?***","headers":{"X-Key":"***"},"secret":"***"}"#;
        assert_eq!(edit(&made, body, Maker::Tenant).unwrap(), made);
    }

    #[test]
    fn header_values_never_follow_a_url_to_another_origin() {
        let made = create(r#""url":"https://a.example","headers":{"X-Key":"v"}"#, Maker::Operator).unwrap();
        let moved = |rest| edit(&made, &format!(r#"{{"url":"https://b.example"{rest}}}"#), Maker::Operator);
        assert_eq!(moved("").unwrap_err().field, "headers");
        assert_eq!(moved(r#","headers":{"X-Key":"***"}"#).unwrap_err().field, "headers.X-Key");
        assert!(moved(r#","headers":null"#).unwrap().endpoint.headers.is_empty());
    }

    #[test]
    fn a_change_of_format_does_not_uncover_a_chat_url() {
        let made = create(r#""url":"https://chat.example/T0/B0/key","format":"slack""#, Maker::Operator).unwrap();
        for body in [r#"{"format":"standard"}"#, r#"{"format":"standard","url":"https://chat.example/***"}"#] {
            assert_eq!(edit(&made, body, Maker::Operator).unwrap_err().field, "url");
        }
    }

    #[test]
    fn whoever_last_set_the_url_decides_the_allow_list() {
        let made = create(r#""url":"https://a.example""#, Maker::Tenant).unwrap();
        let by_operator = edit(&made, r#"{"url":"https://b.example"}"#, Maker::Operator).unwrap();
        let by_tenant = edit(&by_operator, r#"{"url":"https://b.example/admin"}"#, Maker::Tenant).unwrap();
        assert_eq!([&made, &by_operator, &by_tenant].map(|s| s.endpoint.tenant_url), [true, false, true]);
    }

    #[test]
    fn a_tenant_cannot_retry_faster_than_once_a_second() {
        for retry in [r#"{"first":"999ms"}"#, r#"{"max":"10ms"}"#] {
            let refused = create(&format!(r#""url":"https://a.example","retry":{retry}"#), Maker::Tenant);
            assert_eq!(refused.unwrap_err().field, "retry.first");
        }
    }
}
