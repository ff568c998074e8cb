//! The page that lists feeds, and the page with one feed's events. Both have a search form.

use actix_web::{HttpRequest, web};
use maud::{Markup, html};

use super::{MenuItem, Page, search};
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::notices;
use crate::http::console::ui::parts::{self, link};
use crate::http::console::visitor::Visitor;
use crate::http::input::path_param;
use crate::model::names::Repository;
use crate::model::token::Permission;
use crate::service::types::{List, PageSize, RepositoryPage, RepositoryView};
use crate::service::{Error, Result};

/// With more feeds than this, a search must name one.
const MAX_SEARCHED_FEEDS: usize = 20;
/// How many events a search of all feeds shows of each.
const EVENTS_OF_EACH_FEED: usize = 10;
const EVENTS_ON_PAGE: usize = 25;
/// How many bounded scans one page makes of one feed, while it finds nothing.
const MAX_SCANS: usize = 5;

pub const PATH: &str = "/feeds";

pub const PAGE: Page = Page { routes, menu_item };

fn routes(app: &mut web::ServiceConfig) {
    app.route(PATH, web::get().to(list));
    app.route("/feeds/{repository}", web::get().to(show));
}

fn menu_item(visitor: &Visitor) -> Option<MenuItem> {
    let text = if visitor.branding.is_customer() { "Events" } else { "Feeds" };
    Some(MenuItem { path: PATH, text: text.into() })
}

/// The heading for an empty result. `named` is the card of the event that the search text names by id, if any.
fn no_match(named: &Option<Markup>) -> &'static str {
    if named.is_some() { "No other event matches" } else { "No event matches" }
}

async fn list(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &[search::CRITERIA, &["repository", "after"]].concat())?;
    let after = query.get::<Repository>("after")?;
    let page = visitor.repositories(RepositoryPage { after: after.clone(), limit: Some(PageSize::DEFAULT) }).await?;
    let names = Vec::from_iter(page.items.iter().map(|repository| repository.name.clone()));
    let is_search = search::has_criteria(&query) && after.is_none();
    let named = search::named_event_card(&visitor, &query, None).await?;
    let only = visitor.caller.repository.clone().or(names.first().filter(|_| is_search && names.len() == 1).cloned());
    let found = match query.get::<Repository>("repository").map(|chosen| chosen.or(only)) {
        Ok(Some(chosen)) if visitor.has_repository(&chosen).await? => {
            return Ok(redirect(&search::path(&chosen, &query, &[])));
        }
        Ok(Some(_)) => Err(Error::no_such_repository().about("repository")),
        Ok(None) if is_search && names.len() <= MAX_SEARCHED_FEEDS => {
            search_all(&visitor, &names, &query, no_match(&named)).await
        }
        other => other.map(|_| table(&page, &query, after.is_some())),
    };
    let (results, error) = match found {
        Ok(results) => (results, None),
        Err(error) => (table(&page, &Params::default(), after.is_some()), Some(user_error(error)?)),
    };
    let form = FormState::new(&visitor, search::LABELS, &query, error.as_ref());
    let content = html! { .heading { h1 { "Feeds" } } (search::form(&form, "/feeds", Some(&names), &[])) (named.unwrap_or_default()) (results) };
    Ok(layout::page_with(form.status(), &visitor, Section::Search, "Feeds", content))
}

async fn search_all(visitor: &Visitor, names: &[Repository], query: &Params, no_match: &str) -> Result<Markup> {
    let mut sections = Vec::new();
    for name in names {
        let results = search::run(visitor, name, query, EVENTS_OF_EACH_FEED, 1).await?;
        if !results.is_empty() || results.others.next.is_some() {
            sections.push(html! {
                .card {
                    .toolbar {
                        h2 { (name) }
                        @if results.is_empty() { span.muted { "Nothing among the newest events." } }
                        @if results.others.next.is_some() { a.button href=(search::path(name, query, &[])) { "Search further" } }
                    }
                    (results.rows(name, query))
                }
            });
        }
    }
    Ok(html! {
        @if sections.is_empty() { .card { (parts::empty(no_match, html! { p { "Every feed was searched to its start." } })) } }
        @for section in sections { (section) }
    })
}

fn table(page: &List<RepositoryView>, query: &Params, is_later: bool) -> Markup {
    let path = |after: &str| {
        link("/feeds", &Vec::from_iter(query.pairs().filter(|it| it.0 != "after").chain([("after", after)])))
    };
    html! {
        @if search::has_criteria(query) { p.notice { "There are too many feeds to search them all. Choose the one to search." } }
        .card {
            @if page.items.is_empty() {
                (parts::empty("No feeds yet", html! {
                    p { "A repository has a feed once an event is published to it:" }
                    pre { "hookrail publish releases --action artifact.publish" }
                }))
            } @else {
                table {
                    thead { tr { th { "Repository" } th.end { "Latest event" } } }
                    tbody {
                        @for RepositoryView { name, head } in &page.items {
                            tr { td.lead { a href=(search::path(name, query, &[])) { (name) } } td.end.mono { "#" (head) } }
                        }
                    }
                }
            }
        }
        (parts::pager(is_later.then(|| (path(""), "First")), page.next.as_ref().map(|next| (path(next), "Next"))))
    }
}

async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &[search::CRITERIA, notices::PARAMETERS, &["before"]].concat())?;
    let repository = &path_param::<Repository>(&request, "repository").map_err(|_| Error::no_such_repository())?;
    if !visitor.has_repository(repository).await? {
        return Err(Error::no_such_repository());
    }
    let named = search::named_event_card(&visitor, &query, Some(repository)).await?;
    let (results, error) = match search::run(&visitor, repository, &query, EVENTS_ON_PAGE, MAX_SCANS).await {
        Ok(results) => (Some(results), None),
        Err(error) => (None, Some(user_error(error)?)),
    };
    let form = FormState::new(&visitor, search::LABELS, &query, error.as_ref());
    let is_customer = visitor.branding.is_customer();
    let title = if is_customer { "Events" } else { repository.as_str() };
    let is_search = search::has_criteria(&query);
    let path = |before: &str| search::path(repository, &query, &[("before", before)]);
    let content = html! {
        @if visitor.caller.repository.is_none() { (parts::back("/feeds", "Feeds")) }
        .heading {
            div {
                h1 { (title) }
                p.muted { @if is_customer { "Your events" } @else { "Its events" } @if let key @ [_, ..] = query.all("key") { " with the key " code { (key.concat()) } } ", newest first." }
            }
            @if visitor.caller.may(Permission::Manage) && !is_customer { a.button href={ "/new-subscription?repository=" (repository) } { "Subscribe" } }
        }
        (notices::general(&visitor, &query)?)
        (search::form(&form, &format!("/feeds/{repository}"), None, &Vec::from_iter(visitor.known_actions(Some(repository)).await?.into_keys())))
        @if let Some(named) = &named { (named) }
        @if let Some(results) = &results {
            // A search may scan, so only the plain list refreshes itself.
            .stack id=[(!is_search).then_some("live")] {
                .card {
                    (results.rows(repository, &query))
                    @match (results.is_empty(), &results.others.next) {
                        (true, Some(next)) => (parts::empty("Nothing yet", html! { p { "The events from #" (next) " on were searched. Go on with the older ones, or narrow the time." } })),
                        (true, None) if is_search => (parts::empty(no_match(&named), html! { p { "All were searched, back to the first or to the time that you gave." } })),
                        (true, None) => (parts::empty("No events", html! { p { "Events appear here as they are published." } })),
                        _ => {},
                    }
                }
                (parts::pager(
                    (!query.text("before").is_empty()).then(|| (path(""), "Newest")),
                    results.others.next.as_ref().map(|next| (path(next), if is_search { "Search older events" } else { "Older" })),
                ))
            }
        }
    };
    Ok(layout::page_with(form.status(), &visitor, Section::Search, title, content))
}
