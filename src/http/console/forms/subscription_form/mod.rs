//! The form that creates or edits a subscription.

pub mod changes;
pub mod inputs;
mod sections;
mod submitted;
mod values;

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use self::changes::{CONFIRMED, DIGESTS, Merged};
use self::inputs::{ACTION_BOXES, LABELS, LISTED, PROJECT_SCOPE, label_of};
use self::sections::Sections;
use self::submitted::Submitted;
use super::operations::show_secret;
use crate::http::console::pages::catalogue;
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::{notices, parts};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::reader::Terms;
use crate::model::subscription::{Format, SubscriptionFields};
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::service::types::{PageSize, RepositoryPage, Source, SubscriptionView};
use crate::service::{Code, Error, Result, Staleness};

/// The most repositories that the form suggests.
const MAX_SUGGESTIONS: PageSize = PageSize::MAX;

/// Why a form is shown again.
enum Refusal {
    Invalid(Error),
    /// Holds the notice that says what has changed.
    OutOfDate(Markup),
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
    let fields = Submitted { values, old }.fields(&visitor.service.system.settings.defaults)?;
    let repository =
        old.map(|view| &view.repository).or(visitor.caller.repository.as_ref()).or(fields.repository.as_ref());
    let (Some(repository), Some(Some(patterns))) = (repository, &fields.actions) else { return Ok(fields) };
    let had = old.and_then(|view| view.rules.filter.actions.as_deref()).unwrap_or_default();
    let mut unknown = visitor.unknown_actions(repository, patterns).await?;
    unknown.retain(|pattern| !had.contains(pattern) && values.all(CONFIRMED).iter().all(|it| it != pattern.as_str()));
    if unknown.is_empty() {
        return Ok(fields);
    }
    for pattern in &unknown {
        values.add(CONFIRMED, pattern);
    }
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
    // A credential that was meant for one subscription or manager must not reach another by a second press of Save.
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
            let is_narrowed = !old.waiting.is_none() && !view.rules.filter.covers(&old.rules.filter);
            let done = if is_narrowed {
                "narrow"
            } else if changes::has_changes(values) {
                "edit"
            } else {
                "unchanged"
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

/// Looks up the choices that the form offers. `fixed` is the repository, unless the user may choose it.
async fn sections<'a>(
    visitor: &'a Visitor,
    old: Option<&SubscriptionView>,
    fixed: Option<&Repository>,
    form: &'a FormState<'a>,
) -> Result<Sections<'a>> {
    let values = form.values;
    let mut repositories = None;
    if fixed.is_none() {
        let known = visitor.repositories(RepositoryPage { after: None, limit: Some(MAX_SUGGESTIONS) }).await?;
        repositories = Some(known.items.into_iter().map(|repository| repository.name).collect());
    }
    let repository = fixed.cloned().or(values.get("repository").ok().flatten());
    let action_boxes = catalogue::choices(visitor, repository.as_ref(), values.all(ACTION_BOXES)).await?;
    let mut formats = formats_for(visitor);
    if let Some(old) = old
        && !formats.contains(&old.rules.format)
    {
        formats.push(old.rules.format);
    }
    let takes_all_projects = values.text(PROJECT_SCOPE) != LISTED && values.text("projects").is_empty();
    let shows_projects = match fixed {
        Some(own) if visitor.branding.is_customer() && takes_all_projects => visitor.has_projects(own).await?,
        _ => true,
    };
    Ok(Sections { visitor, form, is_edit: old.is_some(), repositories, formats, action_boxes, shows_projects })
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
    let form = FormState::new(visitor, &LABELS, values, error.as_ref());
    let status = if out_of_date.is_some() { StatusCode::CONFLICT } else { form.status() };
    let fixed = old.map(|view| view.repository.clone()).or(visitor.caller.repository.clone());
    let sections = sections(visitor, old, fixed.as_ref(), &form).await?;
    let (title, back, target) = match old {
        Some(view) => (
            format!("Edit {}", parts::title_of(view)),
            format!("/subscriptions/{}", view.id),
            format!("/subscriptions/{}/edit", view.id),
        ),
        None => (format!("New {}", visitor.terms().subscription), "/".into(), "/new-subscription".into()),
    };
    let content = html! {
        (parts::back(&back, old.map_or(&parts::capital(visitor.terms().subscriptions), parts::title_of)))
        // Without `autocomplete="off"`, Back would put the last values into sections that are closed.
        form.card.padded.fields.narrow method="post" action=(target) autocomplete="off" {
            h1 { (title) }
            (visitor.hidden_fields())
            input type="hidden" name=(DIGESTS) value=(values.text(DIGESTS));
            @for pattern in values.all(CONFIRMED) { input type="hidden" name=(CONFIRMED) value=(pattern); }
            (form.summary())
            (out_of_date.unwrap_or_default())
            (sections.render())
            .buttons { button.primary { @if old.is_some() { "Save" } @else { "Create " (visitor.terms().subscription) } } a.button href=(back) { "Cancel" } }
        }
    };
    Ok(layout::page_with(status, visitor, Section::Subscriptions(fixed.as_ref()), &title, content))
}
