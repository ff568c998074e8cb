//! The start page, which lists the subscriptions.

use actix_web::{HttpRequest, web};
use maud::{Markup, html};

use super::{MenuItem, Page};
use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, Section};
use crate::http::console::ui::parts::{self, link};
use crate::http::console::ui::{notices, plot};
use crate::http::console::visitor::Visitor;
use crate::model::progress::State;
use crate::model::search_text;
use crate::model::token::Permission;
use crate::service::Overview;
use crate::service::types::SubscriptionView;

const PAGE_SIZE: u32 = 50;

pub const PATH: &str = "/";

pub const PAGE: Page = Page { routes, menu_item };

fn routes(app: &mut web::ServiceConfig) {
    app.route(PATH, web::get().to(show));
}

fn menu_item(visitor: &Visitor) -> Option<MenuItem> {
    Some(MenuItem { path: PATH, text: parts::capital(visitor.terms().subscriptions) })
}

async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &[notices::PARAMETERS, &["q", "state", "skip"]].concat())?;
    let text = query.text("q");
    let state = query.get::<State>("state")?;
    search_text::check_length("the filter", text)?;
    let skip = query.get::<u32>("skip")?.unwrap_or_default();
    let Overview { counts, rows } = visitor.overview(text, state, skip as usize, PAGE_SIZE as usize).await?;
    let count = |wanted: Option<State>| -> u32 {
        counts.iter().filter(|(state, _)| wanted.is_none_or(|wanted| wanted == *state)).map(|(_, count)| count).sum()
    };
    let path = |state: Option<State>, skip: u32| {
        let skip = if skip == 0 { String::new() } else { skip.to_string() };
        link("/", &[("q", text), ("state", state.map_or("", State::as_str)), ("skip", &skip)])
    };
    let title = parts::capital(visitor.terms().subscriptions);
    let is_customer = visitor.branding.is_customer();
    let may_add = visitor.caller.may(Permission::Manage);
    let next = skip.saturating_add(PAGE_SIZE);
    let is_filtered = !text.is_empty() || state.is_some() || skip > 0;
    let content = html! {
        .heading {
            h1 { (title) }
            form.search role="search" action="/" {
                input type="search" name="q" value=(text) placeholder=(if is_customer { "Filter by name or id" } else { "Filter by name, id or repository" }) aria-label=(format!("Filter the {}", visitor.terms().subscriptions));
                @if let Some(state) = state { input type="hidden" name="state" value=(state); }
            }
            @if may_add { a.button.primary href="/new-subscription" { "New " (visitor.terms().subscription) } }
        }
        (notices::general(&visitor, &query)?)
        #live {
            nav.tabs aria-label="States" {
                @for choice in [None].into_iter().chain(State::ALL.iter().copied().map(Some)) {
                    @if choice.is_none() || choice == state || count(choice) > 0 {
                        a href=(path(choice, 0)) aria-current=[(choice == state).then_some("page")] {
                            (parts::capital(choice.map_or("all", State::as_str))) " " span.count { (parts::number(count(choice))) }
                        }
                    }
                }
            }
            .card {
                @if !rows.is_empty() { (table(&visitor, &rows)) }
                @else if is_filtered { (parts::empty("Nothing matches", html! { p { a href="/" { "Show all " (visitor.terms().subscriptions) } } })) }
                @else {
                    (parts::empty(&format!("No {} yet", visitor.terms().subscriptions), html! {
                        p {
                            (parts::capital(visitor.terms().a_subscription))
                            @if is_customer { " is a URL of yours that we send events to" } @else { " sends a repository's events to your URL" }
                            ": signed, in order, and again until they arrive."
                        }
                        @if may_add { a.button.primary href="/new-subscription" { "Create the first one" } }
                    }))
                }
            }
            (parts::pager(
                (skip > 0).then(|| (path(state, skip.saturating_sub(PAGE_SIZE)), "Previous")),
                (next < count(state)).then(|| (path(state, next), "Next")),
            ))
        }
    };
    Ok(layout::page(&visitor, Section::Subscriptions(None), &title, content))
}

fn table(visitor: &Visitor, rows: &[(SubscriptionView, Vec<bool>)]) -> Markup {
    html! {
        table {
            thead { tr { th { (parts::capital(visitor.terms().subscription)) } th { "State" } th.end { "Waiting" } th.wide-only { "Last success" } th.wide-only { "Recent attempts" } } }
            tbody {
                @for (view, outcomes) in rows {
                    tr id={ "row-" (view.id) } {
                        td.lead {
                            a.clip href={ "/subscriptions/" (view.id) } { (parts::title_of(view)) }
                            small.clip {
                                @match view.url.as_ref().filter(|_| visitor.branding.is_customer()) {
                                    Some(url) => span.mono { (url) },
                                    None => { span.mono { (view.id) } " · " (view.repository) },
                                }
                            }
                        }
                        td {
                            (parts::badge(view.state))
                            @if let Some(code) = view.error_code { small.mono { (code) } }
                            @if view.parked > 0 { small.warn { (parts::number(view.parked)) " parked, not delivered" } }
                        }
                        td.end { (view.waiting.number()) }
                        td.wide-only { (parts::time_or(view.last_success_at, "Never")) }
                        td.wide-only { (plot::sparkline(outcomes)) }
                    }
                }
            }
        }
    }
}
