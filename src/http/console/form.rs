//! Creating and editing a subscription. The form becomes the API's body, and is judged as that.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, ResponseError, web};
use maud::{Markup, html};

use super::layout::{self, Section};
use super::parts::{self, Filled};
use super::visitor::Visitor;
use super::{Page, go_to};
use crate::http::error::{ApiError, Result};
use crate::http::input::{Params, segment, subscription_id};
use crate::http::wire::{self, RetryFields, Source, SubscriptionFields, SubscriptionView};
use crate::model::fields::Invalid;
use crate::model::names::Repository;
use crate::model::order::Order;
use crate::model::retry::Policy;
use crate::model::time::Period;
use crate::model::token::Right;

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
const MAIN_FIELDS: [&str; 8] = ["name", "repository", "url", "format", "actions", "projects", "order", "retry.limit"];
const FOLDED_FIELDS: [&str; 9] =
    ["id", "retry.first", "retry.max", "disableAfter", "batch", "concurrency", "rateLimit", "headers", "secret"];

fn project_lines(view: &SubscriptionView) -> String {
    view.rules.filter.projects.as_deref().unwrap_or_default().join("\n")
}

fn body(visitor: &Visitor, old: Option<&SubscriptionView>, values: &Params) -> Result<String> {
    let whole = |name| values.get(name).map_err(|_| ApiError::from(Invalid::new(name, "must be a whole number")));
    let limit = match values.text("policy") {
        "move-on" => Some(whole("retry.limit")?.unwrap_or(3)),
        _ => None,
    };
    // Names that a line cannot spell survive as long as the field is left alone.
    let projects = wire::list(values.text("projects").lines());
    let projects_are_edited = old.is_none_or(|old| projects != wire::list(project_lines(old).lines()));
    // A pause that is emptied becomes the one that its field then shows.
    let usual = visitor.service.system.settings.defaults.retry;
    let pause = |name, usual: Period| values.get(name).map(|given| given.or(old.map(|_| usual.to_string())));
    let order = values.get("order")?;
    let ticked = values.all("action").iter().map(String::as_str);
    Ok(wire::json(&SubscriptionFields {
        id: values.get("id")?,
        repository: values.get("repository")?,
        url: Some(values.get("url")?.ok_or_else(|| Invalid::new("url", "is required"))?),
        secret: values.get("secret")?,
        name: Some(values.get("name")?),
        format: values.get("format")?,
        actions: Some(wire::list(ticked.chain(values.text("actions").split([',', ' '])))),
        projects: projects_are_edited.then_some(projects),
        retry: RetryFields {
            first: pause("retry.first", usual.first)?,
            max: pause("retry.max", usual.max)?,
            limit: Some(limit),
        },
        disable_after: Some(values.get("disableAfter")?),
        headers: Some(wire::headers(values.text("headers").lines())?),
        batch: Some(whole("batch")?),
        order,
        // The field still shows the number when the order is set back to feed.
        concurrency: Some(whole("concurrency")?.filter(|count| {
            order.is_some_and(|order| order != Order::Feed)
                || old.is_none_or(|old| old.rules.pace.concurrency != Some(*count))
        })),
        rate_limit: Some(values.get("rateLimit")?),
    }))
}

fn add_policy(values: &mut Params, policy: &Policy) {
    values.add("policy", if policy.retry.limit.is_some() { "move-on" } else { "hold" });
    values.add("retry.limit", policy.retry.limit.unwrap_or(3));
    policy.disable_after.into_iter().for_each(|after| values.add("disableAfter", after));
}

pub async fn show_new(visitor: Visitor, query: Params) -> Page {
    let mut values = Params::default();
    values.add("repository", query.text("repository"));
    add_policy(&mut values, &visitor.service.system.settings.defaults);
    render(&visitor, None, &Filled { values: &values, error: None }).await
}

pub async fn show_edit(visitor: Visitor, request: HttpRequest) -> Page {
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if view.source == Source::File {
        return Ok(go_to(&format!("/subscriptions/{}?tab=settings", view.id)));
    }
    let (rules, mut values) = (&view.rules, Params::default());
    values.add("name", rules.name.as_deref().unwrap_or_default());
    values.add("url", view.url.as_deref().unwrap_or_default());
    values.add("format", rules.format);
    rules.filter.actions.iter().flatten().for_each(|pattern| values.add("action", pattern.as_str()));
    values.add("projects", project_lines(&view));
    add_policy(&mut values, &rules.policy);
    values.add("retry.first", rules.policy.retry.first);
    values.add("retry.max", rules.policy.retry.max);
    rules.batch.into_iter().for_each(|batch| values.add("batch", batch));
    values.add("order", rules.pace.order);
    rules.pace.concurrency.into_iter().for_each(|count| values.add("concurrency", count));
    rules.pace.rate_limit.into_iter().for_each(|rate| values.add("rateLimit", rate));
    values.add("headers", String::from_iter(view.headers.iter().map(|(name, mask)| format!("{name}: {mask}\n"))));
    render(&visitor, Some(&view), &Filled { values: &values, error: None }).await
}

pub async fn create(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    let values = visitor.form(&request, payload).await?;
    match async { visitor.create(&body(&visitor, None, &values)?).await }.await {
        Ok(view) => Ok(saved(&visitor, &view, "The subscription is created", "")),
        Err(error) => render(&visitor, None, &Filled { values: &values, error: Some(&error) }).await,
    }
}

pub async fn edit(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    let values = visitor.form(&request, payload).await?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    match async { visitor.edit(&view.id, &body(&visitor, Some(&view), &values)?).await }.await {
        Ok(view) => Ok(saved(&visitor, &view, "The subscription is saved", "edit")),
        Err(error) => render(&visitor, Some(&view), &Filled { values: &values, error: Some(&error) }).await,
    }
}

fn saved(visitor: &Visitor, view: &SubscriptionView, title: &str, done: &str) -> HttpResponse {
    match &view.secret {
        Some(secret) => reveal(visitor, view, title, secret),
        None => go_to(&parts::link(&format!("/subscriptions/{}", view.id), &[("done", done)])),
    }
}

/// The only time that a secret is shown.
pub fn reveal(visitor: &Visitor, view: &SubscriptionView, title: &str, secret: &str) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let content = html! {
        .card.padded.fields.narrow data-address=(page) {
            h1 { (title) }
            p { "Give this secret to the receiver, which verifies each request with it. " strong { "It is not shown again." } }
            (parts::copyable("secret", "Signing secret", secret))
            .buttons { a.button.primary href=(page) { "Continue" } }
        }
    };
    layout::page(visitor, Section::Subscriptions, title, content)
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

async fn render(visitor: &Visitor, old: Option<&SubscriptionView>, form: &Filled<'_>) -> Page {
    visitor.require(Right::Manage)?;
    let fixed = old.map(|view| view.repository.clone()).or(visitor.caller.repository.clone());
    let known = if fixed.is_none() { visitor.repositories(None, 1000).await?.items } else { Vec::new() };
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
            (form.other_problem(&[&MAIN_FIELDS[..], &FOLDED_FIELDS].concat()))
            (form.input("name", "Name", "Deploy pipeline", "Optional. It helps you find it again."))
            @if fixed.is_none() {
                (form.input("repository", "Repository", "releases", "The stream of events that it follows. It gets only new ones."))
                datalist #repository-choices { @for repository in &known { option value=(repository.name) {} } }
            }
            (form.input("url", "URL", "https://example.com/webhooks", if old.is_some() { "Leave *** as it is to keep what it hides." } else { "HTTPS. It has 10 seconds to answer with a 2xx status." }))
            (form.select("format", "Format", FORMATS, "Standard Webhooks has verifying libraries for most languages."))
            fieldset {
                legend { "Actions" }
                (actions)
                (form.bare_input("actions", "Others, such as artifact.* or stage.added", Some("Other actions")))
                (form.note("actions", "Choose none to receive everything."))
            }
            (form.lines("projects", "Projects", "", "One a line. Leave it empty to receive every project's events."))
            (form.select("order", "Order", ORDERS, "With keys, a slow receiver gets many requests at once, and a refused event holds up only its own key."))
            fieldset {
                legend { "When the receiver fails" }
                label.option {
                    input type="radio" name="policy" value="hold" checked[!moves_on];
                    span { strong { "Keep trying, and hold the line" } small { "Later events wait, so all arrive in order." } }
                }
                label.option {
                    input type="radio" name="policy" value="move-on" checked[moves_on];
                    span {
                        strong { "Try " (form.bare_input("retry.limit", "3", Some("Retries"))) " more times, and move on" }
                        small { "The event is then parked, and you can retry it later." }
                    }
                }
                (form.note("retry.limit", ""))
            }
            details.more open[FOLDED_FIELDS.iter().any(|name| form.problem(name).is_some())] {
                summary { "More options" }
                .fields {
                    @if old.is_none() && !visitor.caller.is_tenant() { (form.input("id", "Id", "", "Its name in the API and in metrics. Made for you if empty.")) }
                    .pair {
                        (form.input("retry.first", "First pause", &retry.first.to_string(), "It doubles with each failure."))
                        (form.input("retry.max", "Longest pause", &retry.max.to_string(), "Such as 30s, 15m or 1h."))
                        (form.input("disableAfter", "Disable after failing for", "Never", "The backlog is kept."))
                        (form.input("batch", "Events in a request", "One", "2 to 1000, for Standard Webhooks with all in order."))
                        (form.input("concurrency", "Requests at once", "16", "For the orders that send side by side."))
                        (form.input("rateLimit", "Requests a second", "No limit", "They are evenly spaced."))
                    }
                    (form.lines("headers", "Headers", "Authorization: Bearer …", "One a line. Their values are not shown again."))
                    @if old.is_none() { (form.input("secret", "Secret", "", "Made for you if empty.")) }
                }
            }
            .buttons { button.primary { @if old.is_some() { "Save" } @else { "Create subscription" } } a.button href=(back) { "Cancel" } }
        }
    };
    let status = form.error.map_or(StatusCode::OK, ResponseError::status_code);
    Ok(layout::page_with(status, visitor, Section::Subscriptions, &title, content))
}
