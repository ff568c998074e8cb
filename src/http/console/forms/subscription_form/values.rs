//! Converts a subscription to the values of its form, and submitted values to the fields of a create or an edit.

use super::changes::{has_additions, is_changed, with_digests};
use crate::http::console::params::Params;
use crate::model::filter::{self, ActionPattern};
use crate::model::headers;
use crate::model::input::{Invalid, Object};
use crate::model::order::Order;
use crate::model::retry::{Policy, RetryFields};
use crate::model::subscription::{CertificateFields, Format, OAuth2Fields, SubscriptionFields};
use crate::model::time::Period;
use crate::service::types::SubscriptionView;
use crate::service::{Code, Error, Result};

pub const CERTIFICATE_INPUTS: [&str; 2] = ["clientCertificate.certificate", "clientCertificate.key"];
pub const OAUTH2_INPUTS: [&str; 5] =
    ["oauth2.tokenUrl", "oauth2.clientId", "oauth2.clientSecret", "oauth2.scope", "oauth2.audience"];

/// The values of the radio buttons that say whether a filter takes everything, or only what it lists.
pub const ALL: &str = "all";
pub const LISTED: &str = "listed";

fn scope(is_listed: bool) -> &'static str {
    if is_listed { LISTED } else { ALL }
}

fn add_policy(values: &mut Params, policy: &Policy) {
    values.add("policy", if policy.retry.limit.is_some() { "move-on" } else { "hold" });
    policy.retry.limit.into_iter().for_each(|limit| values.add("retry.limit", limit));
    policy.disable_after.into_iter().for_each(|after| values.add("disableAfter", after));
}

pub fn of_new(query: &Params, defaults: &Policy) -> Params {
    let mut values = Params::default();
    values.add("repository", query.text("repository"));
    query.all("action").iter().for_each(|action| values.add("action", action));
    values.add("actionScope", scope(!query.text("action").is_empty()));
    values.add("projectScope", ALL);
    values.add("order", Order::Feed);
    add_policy(&mut values, defaults);
    with_digests(values)
}

pub fn of_existing(view: &SubscriptionView) -> Params {
    let (rules, mut values) = (&view.rules, Params::default());
    values.add("name", rules.name.as_deref().unwrap_or_default());
    values.add("url", view.url.as_deref().unwrap_or_default());
    values.add("format", rules.format);
    rules.filter.actions.as_deref().unwrap_or_default().iter().for_each(|pattern| values.add("action", pattern));
    values.add("projects", rules.filter.projects.as_deref().unwrap_or_default().join("\n"));
    values.add("actionScope", scope(rules.filter.actions.is_some()));
    values.add("projectScope", scope(rules.filter.projects.is_some()));
    add_policy(&mut values, &rules.policy);
    values.add("retry.first", rules.policy.retry.first);
    values.add("retry.max", rules.policy.retry.max);
    rules.batch.into_iter().for_each(|batch| values.add("batch", batch));
    values.add("order", rules.pace.order);
    rules.pace.concurrency.into_iter().for_each(|count| values.add("concurrency", count));
    rules.pace.rate_limit.into_iter().for_each(|rate| values.add("rateLimit", rate));
    values.add("headers", String::from_iter(view.headers.iter().map(|(name, mask)| format!("{name}: {mask}\n"))));
    values.add("timeout", rules.timeout);
    let pair =
        view.client_certificate.iter().flat_map(|it| CERTIFICATE_INPUTS.into_iter().zip([&it.certificate, &it.key]));
    let client = view.oauth2.iter().flat_map(|it| {
        let [scope, audience] = [&it.scope, &it.audience].map(|given| given.as_ref().unwrap_or(&None));
        OAUTH2_INPUTS.into_iter().zip([&it.token_url, &it.client_id, &it.client_secret, scope, audience])
    });
    for (name, value) in pair.chain(client).chain([("ca", &view.ca)]) {
        values.add(name, value.as_deref().unwrap_or_default());
    }
    values.add("tenant", if view.tenant { "true" } else { "" });
    with_digests(values)
}

fn retry_limit(values: &Params) -> Result<Option<u32>> {
    match (values.text("policy"), values.number("retry.limit")?) {
        ("move-on", limit) => Ok(limit.or(Some(3))),
        (_, Some(_)) if is_changed(values, "retry.limit") => {
            Err(Invalid::new("retry.limit", "counts only if you choose to move on; choose that, or clear the number")
                .into())
        }
        _ => Ok(None),
    }
}

/// Splits the projects at line breaks and commas. A line that is one of the current projects is kept whole, because a
/// name may contain a comma.
fn projects(values: &Params, old: Option<&SubscriptionView>) -> Option<Vec<String>> {
    let known = old.and_then(|old| old.rules.filter.projects.as_deref()).unwrap_or_default();
    let names = values
        .text("projects")
        .lines()
        .flat_map(|line| line.splitn(if known.iter().any(|name| name == line.trim()) { 1 } else { usize::MAX }, ','));
    filter::entries(names).unwrap_or_else(|never| match never {})
}

fn actions(values: &Params) -> Result<Option<Vec<ActionPattern>>> {
    let typed = values.text("actions").split([',', ' ']);
    let all = values.all("action").iter().map(String::as_str).chain(typed);
    filter::entries(all).map_err(|_| Error::worded(Code::InvalidInput, ActionPattern::rule).about("actions"))
}

/// Returns a filter's list, or `None` for everything, as the radio buttons named `scope` say. An emptied list never
/// means everything. `inputs` hold the `entries`, and the last of them names the filter.
fn scoped<T>(values: &Params, scope: &str, inputs: &[&str], entries: Option<Vec<T>>) -> Result<Option<Vec<T>>> {
    let field = inputs.last().copied().unwrap_or_default();
    match values.text(scope) {
        LISTED if entries.is_none() => Err(Invalid::new(field, "must list at least one; or choose “All”").into()),
        ALL if inputs.iter().any(|name| has_additions(values, name)) => {
            Err(Invalid::new(field, "lists some, but “All” is chosen; choose “Only these”, or clear them").into())
        }
        ALL => Ok(None),
        _ => Ok(entries),
    }
}

/// Returns the fields to save: all of them for a create, and only the changed ones for an edit. A retry pause that was
/// cleared goes back to its value in `defaults`.
pub fn fields(values: &Params, old: Option<&SubscriptionView>, defaults: &Policy) -> Result<SubscriptionFields> {
    let given = |names: &[&str]| old.is_none() || names.iter().any(|name| is_changed(values, name));
    let pause =
        |name, default: Period| values.get(name).map(|typed| typed.or(old.map(|_| default)).filter(|_| given(&[name])));
    let (format, secret) = (values.get::<Format>("format")?, values.get::<String>("secret")?);
    if let Some(format) = format
        && secret.is_some()
        && !format.is_signed()
    {
        let request = if format.spec().is_chat_message { "a chat message" } else { "this format" };
        let problem = format_args!("is not used in {request}; clear it, or choose another format");
        return Err(Invalid::new("secret", problem).into());
    }
    let actions = scoped(values, "actionScope", &["action", "actions"], actions(values)?)?;
    let projects = scoped(values, "projectScope", &["projects"], projects(values, old))?;
    let retry = RetryFields {
        first: pause("retry.first", defaults.retry.first)?,
        max: pause("retry.max", defaults.retry.max)?,
        limit: given(&["policy", "retry.limit"]).then_some(retry_limit(values)?),
    };
    // Emptying all inputs of a group removes the setting. A required input that is emptied alone is refused.
    let group = |names: &[&str]| given(names).then(|| names.iter().any(|name| !values.text(name).is_empty()));
    let text = |name: &str| given(&[name]).then(|| values.text(name).to_owned());
    let pair = CertificateFields { certificate: text(CERTIFICATE_INPUTS[0]), key: text(CERTIFICATE_INPUTS[1]) };
    let [token_url, client_id, client_secret, scope, audience] = OAUTH2_INPUTS.map(text);
    let (scope, audience) = (scope.map(Some), audience.map(Some));
    let client = OAuth2Fields { token_url, client_id, client_secret, scope, audience, client_secret_file: None };
    Ok(SubscriptionFields {
        timeout: given(&["timeout"]).then_some(values.get("timeout")?),
        client_certificate: group(&CERTIFICATE_INPUTS).map(|is_filled| is_filled.then_some(Object(pair))),
        ca: given(&["ca"]).then_some(values.get("ca")?),
        oauth2: group(&OAUTH2_INPUTS).map(|is_filled| is_filled.then_some(Object(client))),
        id: values.get("id")?,
        repository: values.get("repository")?,
        url: given(&["url"]).then_some(values.require("url")?),
        secret,
        name: given(&["name"]).then_some(values.get("name")?),
        format: format.filter(|_| given(&["format"])),
        actions: given(&["actionScope", "action", "actions"]).then_some(actions),
        projects: given(&["projectScope", "projects"]).then_some(projects),
        retry: Some(Some(Object(retry))),
        disable_after: given(&["disableAfter"]).then_some(values.get("disableAfter")?),
        headers: given(&["headers"]).then_some(Some(headers::from_lines(values.text("headers").lines())?)),
        batch: given(&["batch"]).then_some(values.number("batch")?),
        order: values.get("order")?.filter(|_| given(&["order"])).map(Some),
        concurrency: given(&["concurrency"]).then_some(values.number("concurrency")?),
        rate_limit: given(&["rateLimit"]).then_some(values.get("rateLimit")?),
        tenant: values
            .get("tenant")?
            .or(old.filter(|_| !values.text("was").is_empty()).map(|_| false))
            .filter(|_| given(&["tenant"])),
        ..SubscriptionFields::default()
    })
}
