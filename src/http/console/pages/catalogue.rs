//! The pages that list and describe actions, and the subscription form's checkboxes for them.

use std::collections::{BTreeMap, HashSet};

use actix_web::{HttpRequest, web};
use maud::{Markup, html};

use super::{MenuItem, Page};
use crate::http::console::params::Params;
use crate::http::console::ui::controls::user_error;
use crate::http::console::ui::layout::{self, PageResult, Section};
use crate::http::console::ui::parts::{self, link};
use crate::http::console::visitor::Visitor;
use crate::http::input::path_param;
use crate::model::catalogue::prefix;
use crate::model::json::indented;
use crate::model::names::Repository;
use crate::model::search_text::Finder;
use crate::model::token::Permission;
use crate::service::{Error, KnownActions, Result};

/// With more known actions than this, a group of checkboxes starts collapsed unless one of them is ticked.
const MAX_EXPANDED: usize = 24;

const PATH: &str = "/event-types";

pub const PAGE: Page = Page { routes, menu_item };

fn routes(app: &mut web::ServiceConfig) {
    app.route(PATH, web::get().to(list));
    app.route("/event-types/{name}", web::get().to(show));
    app.route("/feeds/{repository}/actions", web::get().to(choices_of_feed));
}

fn menu_item(visitor: &Visitor) -> Option<MenuItem> {
    Some(MenuItem { path: PATH, text: parts::capital(visitor.terms().actions) })
}

/// Action names and their descriptions, grouped by prefix. Those with no prefix come first.
type Groups<'a> = BTreeMap<Option<&'a str>, BTreeMap<&'a str, &'a str>>;

fn grouped<'a>(known: &'a KnownActions, others: &'a [String]) -> Groups<'a> {
    let mut groups = Groups::new();
    let known = known.iter().map(|(name, text)| (name.as_str(), text.as_str()));
    for (name, description) in others.iter().map(|name| (name.as_str(), "")).chain(known) {
        groups.entry(prefix(name)).or_default().insert(name, description);
    }
    groups
}

/// Renders a checkbox for each action that is known or ticked, and one for each prefix.
pub async fn choices(visitor: &Visitor, repository: Option<&Repository>, ticked: &[String]) -> Result<Markup> {
    let known = visitor.known_actions(repository).await?;
    let groups = grouped(&known, ticked);
    let ticked = HashSet::<&str>::from_iter(ticked.iter().map(String::as_str));
    let choice = |name: &str, description: &str| {
        html! {
            label.choice {
                input type="checkbox" name="action" value=(name) checked[ticked.contains(name)];
                span { span.mono { (name) } @if !description.is_empty() { " " small { (description) } } }
            }
        }
    };
    Ok(html! {
        #known-actions.groups {
            @for (prefix, members) in &groups {
                @let all = prefix.map(|prefix| format!("{prefix}.*"));
                @let named = Vec::from_iter(members.iter().filter(|(name, _)| all.as_deref() != Some(name)));
                details open[known.len() <= MAX_EXPANDED || members.keys().any(|name| ticked.contains(name))] {
                    summary { (prefix.unwrap_or("Without a prefix")) " " span.count { (named.len()) } }
                    @for (name, description) in named { (choice(name, description)) }
                    @if let Some(all) = &all { (choice(all, "All of this group, also those that are added later.")) }
                }
            }
        }
    })
}

/// Serves the checkboxes alone. The form's script fetches them when another repository is chosen.
async fn choices_of_feed(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &["action"])?;
    let boxes = choices(&visitor, Some(&path_param(&request, "repository")?), query.all("action")).await?;
    Ok(layout::respond(actix_web::http::StatusCode::OK, boxes))
}

async fn list(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &["q"])?;
    let mut known = visitor.known_actions(visitor.caller.repository.as_ref()).await?;
    let text = query.text("q");
    let finder = Finder::new("the filter", text)?;
    known.retain(|name, description| finder.find(&format!("{name} {description}")).is_some());
    let title = parts::capital(visitor.terms().actions);
    let content = html! {
        .heading {
            h1 { (title) }
            form.search role="search" action="/event-types" {
                input type="search" name="q" value=(text) placeholder="Filter by name or description" aria-label="Filter the list";
            }
        }
        .card {
            @for (prefix, members) in grouped(&known, &[]) {
                @if let Some(prefix) = prefix { h3.group { (prefix) } }
                @for (name, description) in members {
                    .entry { a.event-type href={ "/event-types/" (name) } { strong.mono { (name) } span.muted { (description) } } }
                }
            }
            @if !known.is_empty() {
            } @else if !text.is_empty() { (parts::empty("Nothing matches", html! { p { a href="/event-types" { "Show all" } } })) }
            @else if visitor.branding.is_customer() { (parts::empty("No event types yet", html! { p { "They appear here with your first events." } })) }
            @else {
                (parts::empty("The catalogue is empty", html! {
                    p { "It tells customers what they can subscribe to, before their first event:" }
                    pre { "hookrail action load actions.json" }
                }))
            }
        }
    };
    Ok(layout::page(&visitor, Section::At(PATH), &title, content))
}

async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    Params::from_query(&request, &[])?;
    let name = path_param(&request, "name").map_err(|_| Error::no_such_action())?;
    let own = visitor.caller.repository.as_ref();
    let description = visitor.known_actions(own).await?.remove(&name).ok_or_else(Error::no_such_action)?;
    let format = visitor.branding.portal().offered_formats().into_iter().find(|format| !format.spec().is_chat_message);
    // An action that is known only from the feed has no entry.
    let entry = match visitor.action(&name).await {
        Ok(entry) => Some(entry),
        Err(error) => {
            user_error(error)?;
            None
        }
    };
    let body = entry.zip(format).and_then(|(entry, format)| visitor.example_body(&entry, format));
    let content = html! {
        (parts::back("/event-types", &parts::capital(visitor.terms().actions)))
        .heading {
            div { h1 { (name) } p.muted.text { (description) } }
            .buttons {
                @if let Some(own) = own { a.button href=(link(&format!("/feeds/{own}"), &[("action", name.as_str())])) { "See its events" } }
                @if visitor.caller.may(Permission::Manage) {
                    a.button.primary href=(link("/new-subscription", &[("action", name.as_str())])) { "New " (visitor.terms().subscription) }
                }
            }
        }
        .card.padded {
            @match body {
                Some(body) => (parts::copyable_text("example", "Example request body", &indented(&body))),
                None => p.muted { "There is no example of it." },
            }
        }
    };
    Ok(layout::page(&visitor, Section::At(PATH), name.as_str(), content))
}
