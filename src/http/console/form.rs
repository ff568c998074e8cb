//! The form that creates or edits a subscription.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use super::actions::reveal;
use super::controls::{Filled, Labels, correctable};
use super::layout::{self, Page, Section, go_to};
use super::params::Params;
use super::visitor::Visitor;
use super::{form_values, notices, parts};
use crate::http::input::{segment, subscription_id};
use crate::model::names::Repository;
use crate::model::token::Right;
use crate::service::types::{PageSize, RepositoryPage, Source, SubscriptionView};
use crate::service::{Error, Result};

const FORMATS: &[(&str, &str)] = &[
    ("standard", "Standard Webhooks"),
    ("slack", "Slack message"),
    ("teams", "Microsoft Teams message"),
    ("arkvory", "Arkvory"),
    ("archyl", "Archyl"),
];
const ORDERS: &[(&str, &str)] = &[
    ("feed", "All in order, one request at a time"),
    ("key", "In order for each key, keys side by side"),
    ("none", "No order, events side by side"),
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
];
const FOLDED_FIELDS: [&str; 9] =
    ["id", "retry.first", "retry.max", "disableAfter", "batch", "concurrency", "rateLimit", "headers", "secret"];

pub async fn show_new(visitor: Visitor, query: Params) -> Page {
    let values = form_values::of_new(query.text("repository"), &visitor.service.system.settings.defaults);
    render(&visitor, None, &values, None).await
}

pub async fn show_edit(visitor: Visitor, request: HttpRequest) -> Page {
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if view.source == Source::File {
        return Ok(go_to(&format!("/subscriptions/{}?tab=settings", view.id)));
    }
    render(&visitor, Some(&view), &form_values::of_existing(&view), None).await
}

pub async fn create(visitor: &Visitor, _: &HttpRequest, values: &Params) -> Page {
    let defaults = &visitor.service.system.settings.defaults;
    match async { visitor.create(form_values::fields(values, None, defaults)?).await }.await {
        Ok(view) => Ok(saved(visitor, &view, "The subscription is created", "", 0)),
        Err(error) => render(visitor, None, values, Some(correctable(error)?)).await,
    }
}

pub async fn edit(visitor: &Visitor, request: &HttpRequest, values: &Params) -> Page {
    let (old, defaults) =
        (visitor.subscription(&subscription_id(request)?).await?, &visitor.service.system.settings.defaults);
    match async { visitor.edit(&old.id, form_values::fields(values, Some(&old), defaults)?).await }.await {
        Ok(view) => {
            let done = match old.backlog > 0 && !view.rules.filter.covers(&old.rules.filter) {
                true => "narrow",
                false if form_values::has_changes(values) => "edit",
                false => "unchanged",
            };
            Ok(saved(visitor, &view, "The subscription is saved", done, old.backlog))
        }
        Err(error) => render(visitor, Some(&old), values, Some(correctable(error)?)).await,
    }
}

fn saved(visitor: &Visitor, view: &SubscriptionView, title: &str, done: &str, backlog: i64) -> HttpResponse {
    let narrowed = (done == "narrow").then_some(backlog);
    let count = narrowed.map(|count| count.to_string()).unwrap_or_default();
    match &view.secret {
        Some(secret) => {
            reveal(visitor, view, title, secret, narrowed.map(notices::narrowed_filters).unwrap_or_default())
        }
        None => go_to(&parts::link(&format!("/subscriptions/{}", view.id), &[("done", done), ("count", &count)])),
    }
}

/// A box for each action that the feed has had lately, or that is ticked.
async fn action_choices(visitor: &Visitor, repository: Option<&Repository>, ticked: &[String]) -> Result<Markup> {
    let mut choices = ticked.to_vec();
    if let Some(repository) = repository.filter(|repository| visitor.caller.sees(repository)) {
        choices.extend(visitor.recent_actions(repository).await?.iter().map(ToString::to_string));
    }
    choices.sort_unstable();
    choices.dedup();
    let ticked: std::collections::HashSet<_> = ticked.iter().collect();
    Ok(html! {
        #seen-actions.choices {
            @for action in &choices { label.chip { input type="checkbox" name="action" value=(action) checked[ticked.contains(action)]; (action) } }
        }
    })
}

/// For the page's script, when another repository is chosen.
pub async fn seen_actions(visitor: Visitor, request: HttpRequest, query: Params) -> Page {
    let choices = action_choices(&visitor, Some(&segment(&request, "repository")?), query.all("action")).await?;
    Ok(layout::respond(StatusCode::OK, choices))
}

async fn render(visitor: &Visitor, old: Option<&SubscriptionView>, values: &Params, error: Option<Error>) -> Page {
    visitor.require(Right::Manage)?;
    let form = Filled { labels: LABELS, values, error: error.as_ref() };
    let fixed = old.map(|view| view.repository.clone()).or(visitor.caller.repository.clone());
    let known = if fixed.is_none() {
        visitor.repositories(RepositoryPage { after: None, limit: Some(PageSize(1000)) }).await?.items
    } else {
        Vec::new()
    };
    let repository = fixed.clone().or(form.values.get("repository").ok().flatten());
    let actions = action_choices(visitor, repository.as_ref(), form.values.all("action")).await?;
    let (title, back, target) = match old {
        Some(view) => (
            format!("Edit {}", parts::title_of(view)),
            format!("/subscriptions/{}", view.id),
            format!("/subscriptions/{}/edit", view.id),
        ),
        None => ("New subscription".into(), "/".into(), "/new-subscription".into()),
    };
    let (moves_on, retry) = (form.values.text("policy") == "move-on", visitor.service.system.settings.defaults.retry);
    let content = html! {
        (parts::back(&back, old.map_or("Subscriptions", parts::title_of)))
        form.card.padded.fields.narrow method="post" action=(target) {
            h1 { (title) }
            (visitor.proof())
            input type="hidden" name="was" value=(values.text("was"));
            (form.summary())
            (form.input("name", "Deploy pipeline", "Optional. It helps you find it again."))
            @if fixed.is_none() {
                (form.input("repository", "releases", "The stream of events that it follows. It gets only new ones."))
                datalist #repository-choices { @for repository in &known { option value=(repository.name) {} } }
            }
            (form.input("url", "https://example.com/webhooks", if old.is_some() { "Leave *** as it is to keep what it hides." } else { "HTTPS. It has 10 seconds to answer with a 2xx status." }))
            (form.select("format", FORMATS, "Standard Webhooks has verifying libraries for most languages."))
            fieldset {
                legend { "Actions" }
                (actions)
                (form.bare_input("actions", "Others, such as artifact.* or stage.added"))
                (form.note("actions", "Choose none to receive everything."))
            }
            (form.lines("projects", "", "One a line, or with commas between. Leave it empty to receive every project's events."))
            (form.select("order", ORDERS, "With keys, a slow receiver gets many requests at once, and a refused event holds up only its own key."))
            fieldset {
                legend { "When the receiver fails" }
                label.option {
                    input type="radio" name="policy" value="hold" checked[!moves_on];
                    span { strong { "Keep trying, and hold the line" } small { "Later events wait, so all arrive in order." } }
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
            details.more open[FOLDED_FIELDS.iter().any(|name| form.problem(name).is_some())] {
                summary { "More options" }
                .fields {
                    @if old.is_none() && !visitor.caller.is_tenant() { (form.input("id", "", "Its name in the API and in metrics. Made for you if empty.")) }
                    .pair {
                        (form.input("retry.first", &retry.first.to_string(), "It doubles with each failure."))
                        (form.input("retry.max", &retry.max.to_string(), "Such as 30s, 15m or 1h."))
                        (form.input("disableAfter", "Never", "The backlog is kept."))
                        (form.input("batch", "One", "2 to 1000, for Standard Webhooks with all in order."))
                        (form.input("concurrency", "16", "For the orders that send side by side."))
                        (form.input("rateLimit", "No limit", "They are evenly spaced."))
                    }
                    (form.lines("headers", "Authorization: Bearer …", "One a line. Their values are not shown again."))
                    (form.input("secret", "", if old.is_some() { "Leave it empty to keep the present one. A new one replaces it at once." } else { "Made for you if empty." }))
                }
            }
            .buttons { button.primary { @if old.is_some() { "Save" } @else { "Create subscription" } } a.button href=(back) { "Cancel" } }
        }
    };
    Ok(layout::page_with(form.status(), visitor, Section::Subscriptions(fixed.as_ref()), &title, content))
}
