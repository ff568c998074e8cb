//! A subscription's page: its status, its figures and its tabs.

use actix_web::web;
use maud::html;

use super::{Page, attempts, parked, settings, status};
use crate::http::console::forms::operations::{Operation, button};
use crate::http::console::forms::resend;
use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, Section};
use crate::http::console::ui::{notices, parts};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::progress::State;
use crate::model::string_enum;
use crate::model::token::Permission;
use crate::service::types::Source;

pub const PAGE: Page = Page { routes, menu_item: |_| None };

fn routes(app: &mut web::ServiceConfig) {
    app.route("/subscriptions/{id}", web::get().to(show));
}

string_enum! {
    Tab { Deliveries = "deliveries", Parked = "parked", Settings = "settings" }
}

impl Tab {
    /// The query parameters that the page takes while it shows this tab.
    fn parameters(self) -> Vec<&'static str> {
        let own = match self {
            Self::Deliveries => [attempts::FILTERS, &["after"]].concat(),
            Self::Parked => vec!["after"],
            Self::Settings => Vec::new(),
        };
        [&own, notices::PARAMETERS, &["tab", "stuck-after", "event", "attempt"]].concat()
    }
}

async fn show(visitor: Visitor, request: actix_web::HttpRequest) -> PageResult {
    let query = Params::parse(request.query_string())?;
    let view = &visitor.subscription(&subscription_id(&request)?).await?;
    let tab = query.get("tab")?.unwrap_or(Tab::Deliveries);
    query.refuse_unknown(&tab.parameters())?;
    let panel = match tab {
        Tab::Deliveries => attempts::tab(&visitor, view, &query).await?,
        Tab::Parked => parked::tab(&visitor, view, &query).await?,
        Tab::Settings => settings::tab(&visitor, view),
    };
    let is_running = view.state.sends();
    let content = html! {
        (parts::back("/", &parts::capital(visitor.terms().subscriptions)))
        #live {
            #heading.heading {
                div {
                    h1 { (parts::title_of(view)) " " (parts::badge(view.state)) }
                    p.muted {
                        @if !visitor.branding.is_customer() { a href={ "/feeds/" (view.repository) } { (view.repository) } @if view.url.is_some() { " → " } }
                        @if let Some(url) = &view.url { span.mono { (url) } }
                    }
                }
                .buttons {
                    @if view.state != State::Detached { (button(&visitor, &view.id, Operation::Test, None)) }
                    @if is_running { (button(&visitor, &view.id, Operation::Pause, None)) }
                    @if view.source == Source::Api && visitor.caller.may(Permission::Manage) {
                        a.button href={ "/subscriptions/" (view.id) "/edit" } { "Edit" }
                    }
                }
            }
            (notices::of_subscription(&visitor, view, &query).await?)
            (status::panels(&visitor, view, &query).await?)
            (resend::progress(&visitor, view).await?)
            @if let Some(earlier) = view.finishing_order {
                p.notice { "The order " code { (view.rules.pace.order) } " begins when the events that were begun in the order " code { (earlier) } " are done. Newer events wait until then." }
            }
            dl #figures.figures {
                div { dt { "Waiting" } dd { (parts::capital(&view.waiting.number())) } }
                div { dt { "Done through event" } dd { "#" (view.cursor) " " small { "of #" (view.head) } } }
                div { dt { "Last success" } dd { (parts::time_or(view.last_success_at, "Never")) } }
                div { dt { "Parked" } dd { (parts::number(view.parked)) } }
            }
            nav #tabs.tabs aria-label="Views" {
                @for choice in Tab::ALL {
                    a href={ "/subscriptions/" (view.id) "?tab=" (choice) } aria-current=[(*choice == tab).then_some("page")] {
                        (parts::capital(choice.as_str()))
                        @if *choice == Tab::Parked && view.parked > 0 { " " span.count { (parts::number(view.parked)) } }
                    }
                }
            }
            (panel)
        }
    };
    Ok(layout::page(&visitor, Section::Subscriptions(Some(&view.repository)), parts::title_of(view), content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tab_refuses_the_parameters_of_other_tabs_and_pages() {
        let takes = |tab: Tab, query| Params::parse(query).unwrap().refuse_unknown(&tab.parameters()).is_ok();
        assert!(takes(Tab::Deliveries, "outcome=failure&after=1-1&done=edit"));
        assert!(takes(Tab::Parked, "tab=parked&after=1&done=retry-all&count=2"));
        assert!(!takes(Tab::Deliveries, "key=order-1"));
        assert!(!takes(Tab::Parked, "tab=parked&sequence=1"));
    }
}
