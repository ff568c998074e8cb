//! The form that creates or edits a subscription.

use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use super::controls::{FormState, Labels, user_error};
use super::layout::{self, PageResult, Section, redirect};
use super::operations::show_secret;
use super::params::Params;
use super::visitor::Visitor;
use super::{catalogue, form_values, notices, parts};
use crate::http::input::subscription_id;
use crate::model::MASK;
use crate::model::subscription::{Format, SubscriptionFields};
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::service::types::{PageSize, RepositoryPage, Source, SubscriptionView};
use crate::service::{Code, Error, Result};

const OPERATOR_FORMATS: &[Format] =
    &[Format::Standard, Format::Slack, Format::Teams, Format::Svix, Format::Arkvory, Format::Archyl];
const ORDERS: &[(&str, &str)] = &[
    ("feed", "All in order, one request at a time"),
    ("key", "In order for each key, keys in parallel"),
    ("none", "No order, events in parallel"),
];
const LABELS: Labels = &[
    ("name", "Name"),
    ("repository", "Repository"),
    ("url", "URL"),
    ("format", "Format"),
    ("actions", "Actions"),
    ("projects", "Projects"),
    ("order", "Order"),
    ("retry.limit", "Retries"),
    ("id", "Id"),
    ("retry.first", "First pause"),
    ("retry.max", "Longest pause"),
    ("disableAfter", "Disable after failing for"),
    ("batch", "Events in a request"),
    ("concurrency", "Requests at once"),
    ("rateLimit", "Requests a second"),
    ("headers", "Headers"),
    ("secret", "Secret"),
    ("tenant", "Owner"),
    ("timeout", "Timeout"),
    ("clientCertificate.certificate", "Client certificate"),
    ("clientCertificate.key", "Its private key"),
    ("clientCertificate", "Client certificate"),
    ("ca", "CA certificate"),
    ("oauth2.tokenUrl", "Token URL"),
    ("oauth2.clientId", "Client id"),
    ("oauth2.clientSecret", "Client secret"),
    ("oauth2.scope", "Scope"),
    ("oauth2.audience", "Audience"),
    ("oauth2", "OAuth2"),
];
/// The fields outside "More options". An error in any other field expands that section.
const MAIN_FIELDS: [&str; 8] = ["name", "repository", "url", "format", "actions", "clientCertificate", "ca", "oauth2"];

pub fn formats_for(visitor: &Visitor) -> &[Format] {
    if visitor.branding.is_customer() { visitor.branding.portal().offered_formats() } else { OPERATOR_FORMATS }
}

pub async fn show_new(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &["repository", "action"])?;
    let values = form_values::of_new(&query, &visitor.service.system.settings.defaults);
    render(&visitor, None, &values, None).await
}

pub async fn show_edit(visitor: Visitor, request: HttpRequest) -> PageResult {
    Params::from_query(&request, &[])?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if view.source == Source::File {
        return Ok(redirect(&format!("/subscriptions/{}?tab=settings", view.id)));
    }
    render(&visitor, Some(&view), &form_values::of_existing(&view), None).await
}

pub async fn create(visitor: &Visitor, _: &HttpRequest, values: &Params) -> PageResult {
    let mut values = values.clone();
    match async { visitor.create(parse_form(visitor, None, &mut values).await?).await }.await {
        Ok(view) => Ok(saved(visitor, &view, "The subscription is created", "", Waiting::NONE)),
        Err(error) => render(visitor, None, &values, Some(user_error(error)?)).await,
    }
}

/// Parses the form. If a new action pattern matches no known action, this fails once to ask about it, and adds it to
/// `confirmed` in `values` so that the next submission passes.
async fn parse_form(
    visitor: &Visitor,
    old: Option<&SubscriptionView>,
    values: &mut Params,
) -> Result<SubscriptionFields> {
    let fields = form_values::fields(values, old, &visitor.service.system.settings.defaults)?;
    let repository =
        old.map(|view| &view.repository).or(visitor.caller.repository.as_ref()).or(fields.repository.as_ref());
    let (Some(repository), Some(Some(patterns))) = (repository, &fields.actions) else { return Ok(fields) };
    let had = old.and_then(|view| view.rules.filter.actions.as_deref()).unwrap_or_default();
    let mut unknown = visitor.unknown_actions(repository, patterns).await?;
    unknown.retain(|pattern| !had.contains(pattern) && values.all("confirmed").iter().all(|it| it != pattern.as_str()));
    if unknown.is_empty() {
        return Ok(fields);
    }
    unknown.iter().for_each(|pattern| values.add("confirmed", pattern));
    let named = Vec::from_iter(unknown.iter().map(|pattern| format!("“{pattern}”"))).join(", ");
    let question =
        format_args!("no known action matches {named}. Check the spelling, or send the form again if it is right");
    Err(Error::new(Code::InvalidInput, question).about("actions"))
}

pub async fn edit(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    let (old, values) = (visitor.subscription(&subscription_id(request)?).await?, &mut values.clone());
    match async { visitor.edit(&old.id, parse_form(visitor, Some(&old), values).await?).await }.await {
        Ok(view) => {
            let done = match !old.waiting.is_none() && !view.rules.filter.covers(&old.rules.filter) {
                true => "narrow",
                false if form_values::has_changes(values) => "edit",
                false => "unchanged",
            };
            Ok(saved(visitor, &view, "The subscription is saved", done, old.waiting))
        }
        Err(error) => render(visitor, Some(&old), values, Some(user_error(error)?)).await,
    }
}

/// Shows the new secret if there is one, or else redirects to the subscription with the notice `done`.
fn saved(visitor: &Visitor, view: &SubscriptionView, title: &str, done: &str, waiting: Waiting) -> HttpResponse {
    let done = if view.warning.is_some() { "blocked" } else { done };
    let narrowed = (done == "narrow").then_some(waiting);
    let count = narrowed.map(|count| count.to_string()).unwrap_or_default();
    match &view.secret {
        Some(secret) => show_secret(
            visitor,
            view,
            &visitor.reword(title),
            secret,
            html! { @if view.warning.is_some() { (notices::blocked(visitor)) } @else { (narrowed.map(notices::narrowed_filters).unwrap_or_default()) } },
        ),
        None => redirect(&parts::link(&format!("/subscriptions/{}", view.id), &[("done", done), ("count", &count)])),
    }
}

async fn render(
    visitor: &Visitor,
    old: Option<&SubscriptionView>,
    values: &Params,
    error: Option<Error>,
) -> PageResult {
    visitor.require(Permission::Manage)?;
    let form = FormState::new(visitor, LABELS, values, error.as_ref());
    let fixed = old.map(|view| view.repository.clone()).or(visitor.caller.repository.clone());
    let known = if fixed.is_none() {
        visitor.repositories(RepositoryPage { after: None, limit: Some(PageSize(1000)) }).await?.items
    } else {
        Vec::new()
    };
    let repository = fixed.clone().or(form.values.get("repository").ok().flatten());
    let actions = catalogue::choices(visitor, repository.as_ref(), form.values.all("action")).await?;
    let is_customer = visitor.branding.is_customer();
    let mut formats = formats_for(visitor).to_vec();
    formats.extend(old.map(|view| view.rules.format).filter(|present| !formats_for(visitor).contains(present)));
    let shows_projects = match fixed.as_ref().filter(|_| is_customer && values.text("projects").is_empty()) {
        Some(own) => visitor.has_projects(own).await?,
        None => true,
    };
    let (title, back, target) = match old {
        Some(view) => (
            format!("Edit {}", parts::title_of(view)),
            format!("/subscriptions/{}", view.id),
            format!("/subscriptions/{}/edit", view.id),
        ),
        None => (visitor.reword("New subscription").into(), "/".into(), "/new-subscription".into()),
    };
    let delivery = delivery_fields(&form, shows_projects);
    let content = html! {
        (parts::back(&back, old.map_or(&visitor.reword("Subscriptions"), parts::title_of)))
        form.card.padded.fields.narrow method="post" action=(target) {
            h1 { (title) }
            (visitor.hidden_fields())
            input type="hidden" name="was" value=(values.text("was"));
            @for pattern in values.all("confirmed") { input type="hidden" name="confirmed" value=(pattern); }
            (form.summary())
            (form.input("name", "Production", "Optional. It helps you find it again."))
            @if fixed.is_none() {
                (form.input("repository", "releases", "The stream of events that it follows. It gets only new ones."))
                datalist #repository-choices { @for repository in &known { option value=(repository.name) {} } }
            }
            (form.input("url", "https://example.com/webhooks", if values.text("url").contains(MASK) { "Leave *** as it is to keep what it hides." } else { "HTTPS. It should answer with a 2xx status within the timeout: 10 seconds, unless you change it." }))
            @match &*formats {
                [only] => input type="hidden" name="format" value=(only);,
                _ => (form.select("format", &Vec::from_iter(formats.iter().map(|it| (it.as_str(), parts::format_name(*it)))), "")),
            }
            fieldset {
                legend { (form.label("actions")) }
                (actions)
                (form.bare_input("actions", "Others, by name or with a prefix and .*"))
                (form.note("actions", "Choose none to receive everything."))
            }
            @if !is_customer { (delivery) }
            details.more open[LABELS.iter().any(|(name, _)| !MAIN_FIELDS.contains(&name.split('.').next().unwrap_or(name)) && form.problem(name).is_some())] {
                summary { "More options" }
                .fields {
                    @if is_customer { (delivery) }
                    (advanced_fields(visitor, &form, old.is_some(), formats.contains(&Format::Standard)))
                }
            }
            (access_fields(&form))
            .buttons { button.primary { @if old.is_some() { "Save" } @else { (visitor.reword("Create subscription")) } } a.button href=(back) { "Cancel" } }
        }
    };
    Ok(layout::page_with(form.status(), visitor, Section::Subscriptions(fixed.as_ref()), &title, content))
}

fn delivery_fields(form: &FormState, shows_projects: bool) -> Markup {
    let moves_on = form.values.text("policy") == "move-on";
    html! {
        @if shows_projects { (form.textarea("projects", "", "One a line, or with commas between. Leave it empty to receive every project's events.")) }
        (form.select("order", ORDERS, "With keys, a slow receiver gets many requests at once, and a refused event holds up only its own key."))
        fieldset {
            legend { "When the receiver fails" }
            label.option {
                input type="radio" name="policy" value="hold" checked[!moves_on];
                span { strong { "Keep trying until it succeeds" } small { "Later events wait, so all arrive in order." } }
            }
            label.option {
                input type="radio" name="policy" value="move-on" checked[moves_on];
                span {
                    strong { "Try " (form.bare_input("retry.limit", "3")) " more times, and move on" }
                    small { "The event is then parked, and you can retry it later." }
                }
            }
            (form.note("retry.limit", ""))
        }
    }
}

fn access_fields(form: &FormState) -> Markup {
    let is_open = |names: &[&str]| names.iter().any(|name| form.problem(name).is_some());
    html! {
        details.more open[is_open(&["clientCertificate", "ca"])] {
            summary { "Client certificate and private CA" }
            .fields {
                (form.textarea("clientCertificate.certificate", "-----BEGIN CERTIFICATE-----", "For a receiver that demands one. PEM, with its chain."))
                (form.textarea("clientCertificate.key", "-----BEGIN PRIVATE KEY-----", "It is not shown again. Empty both to remove them."))
                (form.textarea("ca", "-----BEGIN CERTIFICATE-----", "If the receiver's own certificate is from a private certificate authority."))
            }
        }
        details.more open[is_open(&["oauth2"])] {
            summary { "OAuth2" }
            .fields {
                (form.input("oauth2.tokenUrl", "https://example.com/oauth/token", "Each request then has a bearer token, got with client credentials. Empty all to remove it."))
                .pair {
                    (form.input("oauth2.clientId", "", ""))
                    (form.input("oauth2.clientSecret", "", "It is not shown again."))
                    (form.input("oauth2.scope", "", "Optional. With spaces between."))
                    (form.input("oauth2.audience", "", "Optional."))
                }
            }
        }
    }
}

fn advanced_fields(visitor: &Visitor, form: &FormState, is_edit: bool, may_batch: bool) -> Markup {
    let (retry, is_customer) = (visitor.service.system.settings.defaults.retry, visitor.branding.is_customer());
    html! {
        @if !is_edit && !is_customer { (form.input("id", "", "Its name in the API and in metrics. Generated if empty.")) }
        .pair {
            (form.input("retry.first", &retry.first.to_string(), "It doubles with each failure."))
            (form.input("retry.max", &retry.max.to_string(), "Such as 30s, 15m or 1h."))
            (form.input("disableAfter", "Never", "The backlog is kept."))
            @if may_batch { (form.input("batch", "One", "2 to 1000, for Standard Webhooks with all in order.")) }
            (form.input("concurrency", "16", "For the orders that send in parallel."))
            (form.input("rateLimit", "No limit", "They are evenly spaced. Slack gets 1 unless you say, and Teams 2."))
            (form.input("timeout", "10s", "How long it has to answer: 1s to 30s."))
        }
        (form.textarea("headers", "Authorization: Bearer …", "One a line. Their values are not shown again."))
        (form.input("secret", "", if is_edit { "Leave it empty to keep the present one. A new one replaces it at once." } else { "Generated if empty." }))
        @if is_customer { input type="hidden" name="tenant" value=(form.values.text("tenant")); }
        @else {
            label.option {
                input type="checkbox" name="tenant" value="true" checked[form.values.text("tenant") == "true"];
                span {
                    strong { "It is the customer's" }
                    small { "They manage it in the portal, under the tenants' limits and allow-list. Handing it over deletes its stored response bodies, and needs its headers again." }
                }
            }
            (form.note("tenant", ""))
        }
    }
}
