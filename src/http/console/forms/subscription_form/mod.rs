//! The form that creates or edits a subscription.

pub mod changes;
mod sections;
pub mod values;

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use self::changes::Merged;
use self::sections::{
    ADVANCED_INPUTS, DELIVERY_INPUTS, access_fields, advanced_fields, delivery_fields, is_open, scope_choice,
};
use self::values::LISTED;
use super::operations::show_secret;
use crate::http::console::pages::catalogue;
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::{notices, parts};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::MASK;
use crate::model::names::SubscriptionId;
use crate::model::reader::Terms;
use crate::model::subscription::{Format, SubscriptionFields};
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::service::types::{PageSize, RepositoryPage, Source, SubscriptionView};
use crate::service::{Code, Error, Result, Staleness};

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
/// Why a form is shown again.
enum Refusal {
    Invalid(Error),
    /// Holds the notice that says what has changed.
    OutOfDate(Markup),
}

/// Returns the label of one of this form's inputs, or `None` if it has no label of its own.
pub fn label_of(name: &str, terms: &Terms) -> Option<String> {
    let name = if name == "action" { "actions" } else { name };
    LABELS.iter().find(|(field, _)| *field == name).map(|(_, label)| terms.label(name, label))
}

pub fn formats_for(visitor: &Visitor) -> Vec<Format> {
    if visitor.branding.is_customer() { visitor.branding.portal().offered_formats() } else { Format::in_menu_order() }
}

pub async fn show_new(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &["repository", "action"])?;
    let values = values::of_new(&query, &visitor.service.system.settings.defaults);
    render(&visitor, None, &values, None).await
}

pub async fn show_edit(visitor: Visitor, request: HttpRequest) -> PageResult {
    Params::from_query(&request, &[])?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if view.source == Source::File {
        return Ok(redirect(&format!("/subscriptions/{}?tab=settings", view.id)));
    }
    render(&visitor, Some(&view), &values::of_existing(&view), None).await
}

pub async fn create(visitor: &Visitor, _: &HttpRequest, values: &Params) -> PageResult {
    let mut values = values.clone();
    match async { visitor.create(parse_form(visitor, None, &mut values).await?).await }.await {
        Ok(view) => Ok(saved(visitor, &view, "created", "", Waiting::NONE)),
        Err(error) => render(visitor, None, &values, Some(Refusal::Invalid(user_error(error)?))).await,
    }
}

/// Parses the form. If a new action pattern matches no known action, this fails once to ask about it, and adds it to
/// `confirmed` in `values` so that the next submission passes.
async fn parse_form(
    visitor: &Visitor,
    old: Option<&SubscriptionView>,
    values: &mut Params,
) -> Result<SubscriptionFields> {
    let fields = values::fields(values, old, &visitor.service.system.settings.defaults)?;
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
    let question = |terms: &Terms| {
        format!("no known {} matches {named}. Check the spelling, or send the form again if it is right", terms.action)
    };
    Err(Error::worded(Code::InvalidInput, question).about("actions"))
}

pub async fn edit(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    let id = subscription_id(request)?;
    match save(visitor, &id, &mut values.clone()).await {
        Err(error) if error.is_out_of_date() => reopen(visitor, &id, values).await,
        page => page,
    }
}

/// Shows a form that was out of date again, with the user's changes on top of the present settings.
async fn reopen(visitor: &Visitor, id: &SubscriptionId, typed: &Params) -> PageResult {
    let (view, staleness) = visitor.reopen(id).await?;
    // A credential that was meant for one subscription or owner must not reach another by a second press of Save.
    let keeps_secrets = staleness == Staleness::Edited;
    let merged = changes::merge(typed, &values::of_existing(&view), keeps_secrets);
    let notice = out_of_date_notice(visitor, staleness, &merged);
    render(visitor, Some(&view), &merged.values, Some(Refusal::OutOfDate(notice))).await
}

fn out_of_date_notice(visitor: &Visitor, staleness: Staleness, merged: &Merged) -> Markup {
    let changed =
        merged.changed_by_others.iter().filter_map(|(name, now)| Some((*name, label_of(name, visitor.terms())?, now)));
    let changed = Vec::from_iter(changed);
    let is_change_hidden = changed.is_empty() && staleness == Staleness::Edited;
    html! {
        .notice.warn.fields role="alert" {
            p { (parts::sentence(Error::from(staleness).message_for(visitor.branding.reader))) }
            @if is_change_hidden { p { "The change is to something that cannot be listed here, such as a header's value or another credential." } }
            dl.facts {
                @for (name, label, now) in changed {
                    dt { (label) }
                    dd {
                        @match (name, now.as_str()) {
                            ("tenant", "") => "Now the operator",
                            ("tenant", _) => "Now the customer",
                            ("action" | "projects", "") => "Now all",
                            (_, "") => "Now not set",
                            _ => { "Now " code { (now) } },
                        }
                    }
                }
            }
            p {
                "The form below has the present settings, with your changes on top. "
                @if merged.lacks_secrets { "The URLs, headers and other credentials that you typed are left out. " }
                "Check it, and save again."
            }
        }
    }
}

async fn save(visitor: &Visitor, id: &SubscriptionId, values: &mut Params) -> PageResult {
    let old = visitor.subscription(id).await?;
    match async { visitor.edit(&old.id, parse_form(visitor, Some(&old), values).await?).await }.await {
        Ok(view) => {
            let done = match !old.waiting.is_none() && !view.rules.filter.covers(&old.rules.filter) {
                true => "narrow",
                false if changes::has_changes(values) => "edit",
                false => "unchanged",
            };
            Ok(saved(visitor, &view, "saved", done, old.waiting))
        }
        Err(error) => render(visitor, Some(&old), values, Some(Refusal::Invalid(user_error(error)?))).await,
    }
}

/// Shows the new secret if there is one, or else redirects to the subscription with the notice `done`.
fn saved(visitor: &Visitor, view: &SubscriptionView, participle: &str, done: &str, waiting: Waiting) -> HttpResponse {
    let done = if view.warning.is_some() { "blocked" } else { done };
    let narrowed = (done == "narrow").then_some(waiting);
    let count = narrowed.map(|count| count.to_string()).unwrap_or_default();
    match &view.secret {
        Some(secret) => show_secret(
            visitor,
            view,
            &format!("The {} is {participle}", visitor.terms().subscription),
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
    refusal: Option<Refusal>,
) -> PageResult {
    visitor.require(Permission::Manage)?;
    let (error, out_of_date) = match refusal {
        Some(Refusal::Invalid(error)) => (Some(error), None),
        Some(Refusal::OutOfDate(notice)) => (None, Some(notice)),
        None => (None, None),
    };
    let form = FormState::new(visitor, LABELS, values, error.as_ref());
    let status = if out_of_date.is_some() { StatusCode::CONFLICT } else { form.status() };
    let fixed = old.map(|view| view.repository.clone()).or(visitor.caller.repository.clone());
    let known = if fixed.is_none() {
        visitor.repositories(RepositoryPage { after: None, limit: Some(PageSize(1000)) }).await?.items
    } else {
        Vec::new()
    };
    let repository = fixed.clone().or(form.values.get("repository").ok().flatten());
    let actions = catalogue::choices(visitor, repository.as_ref(), form.values.all("action")).await?;
    let is_customer = visitor.branding.is_customer();
    let mut formats = formats_for(visitor);
    formats.extend(old.map(|view| view.rules.format).filter(|present| !formats_for(visitor).contains(present)));
    let takes_all_projects = values.text("projectScope") != LISTED && values.text("projects").is_empty();
    let shows_projects = match fixed.as_ref().filter(|_| is_customer && takes_all_projects) {
        Some(own) => visitor.has_projects(own).await?,
        None => true,
    };
    let (title, back, target) = match old {
        Some(view) => (
            format!("Edit {}", parts::title_of(view)),
            format!("/subscriptions/{}", view.id),
            format!("/subscriptions/{}/edit", view.id),
        ),
        None => (format!("New {}", visitor.terms().subscription), "/".into(), "/new-subscription".into()),
    };
    let delivery = delivery_fields(&form, shows_projects);
    let content = html! {
        (parts::back(&back, old.map_or(&parts::capital(visitor.terms().subscriptions), parts::title_of)))
        // Without `autocomplete="off"`, Back would put the last values into sections that are closed.
        form.card.padded.fields.narrow method="post" action=(target) autocomplete="off" {
            h1 { (title) }
            (visitor.hidden_fields())
            input type="hidden" name="was" value=(values.text("was"));
            @for pattern in values.all("confirmed") { input type="hidden" name="confirmed" value=(pattern); }
            (form.summary())
            (out_of_date.unwrap_or_default())
            (form.input("name", "Production", "Optional. It helps you find it again."))
            @if fixed.is_none() {
                (form.input("repository", "releases", "The stream of events that it follows. It gets only new ones."))
                datalist #repository-choices { @for repository in &known { option value=(repository.name) {} } }
            }
            (form.input("url", "https://example.com/webhooks", if values.text("url").contains(MASK) { "Leave *** as it is to keep what it hides." } else { "HTTPS. It should answer with a 2xx status within the timeout: 10 seconds, unless you change it." }))
            @match &*formats {
                [only] => input type="hidden" name="format" value=(only);,
                _ => (form.select("format", &Vec::from_iter(formats.iter().map(|it| (it.as_str(), it.spec().title))), "")),
            }
            fieldset.scoped {
                legend { (form.label("actions")) }
                (scope_choice(&form, "actionScope", "Also those that are added later."))
                (actions)
                (form.bare_input("actions", "Others, by name or with a prefix and .*"))
                (form.note("actions", ""))
            }
            @if !is_customer { (delivery) }
            details.more open[is_open(&form, ADVANCED_INPUTS) || (is_customer && is_open(&form, DELIVERY_INPUTS))] {
                summary { "More options" }
                .fields {
                    @if is_customer { (delivery) }
                    (advanced_fields(visitor, &form, old.is_some(), formats.iter().any(|format| format.spec().allows_batch)))
                }
            }
            (access_fields(&form))
            .buttons { button.primary { @if old.is_some() { "Save" } @else { "Create " (visitor.terms().subscription) } } a.button href=(back) { "Cancel" } }
        }
    };
    Ok(layout::page_with(status, visitor, Section::Subscriptions(fixed.as_ref()), &title, content))
}
