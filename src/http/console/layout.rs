//! What surrounds every page.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::parts::sentence;
use super::visitor::Visitor;
use crate::model::token::Right;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Subscriptions,
    Feeds,
    Tokens,
}

pub fn respond(status: StatusCode, markup: Markup) -> HttpResponse {
    HttpResponse::build(status).content_type("text/html; charset=utf-8").body(markup.into_string())
}

fn document(status: StatusCode, title: &str, body: Markup) -> HttpResponse {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Hookrail" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" defer {}
            }
            body { (body) }
        }
    };
    respond(status, page)
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="24" height="24"; span { "Hookrail" } } }
}

/// A page with no navigation.
pub fn bare(status: StatusCode, title: &str, content: Markup) -> HttpResponse {
    document(status, title, html! { main.bare { (brand()) .card.padded { h1 { (title) } (content) } } })
}

pub fn page(visitor: &Visitor, section: Section, title: &str, content: Markup) -> HttpResponse {
    page_with(StatusCode::OK, visitor, section, title, content)
}

pub fn page_with(
    status: StatusCode,
    visitor: &Visitor,
    section: Section,
    title: &str,
    content: Markup,
) -> HttpResponse {
    let caller = &visitor.caller;
    let link = |to: Section, path: &str, text: &str| html! { a href=(path) aria-current=[(to == section).then_some("page")] { (text) } };
    let body = html! {
        a.skip-link href="#main" { "Skip to the content" }
        header.top {
            (brand())
            nav aria-label="Sections" {
                (link(Section::Subscriptions, "/", "Subscriptions"))
                (link(Section::Feeds, "/feeds", "Feeds"))
                @if caller.may(Right::Administer) { (link(Section::Tokens, "/tokens", "Tokens")) }
            }
            form.account method="post" action="/sign-out" {
                (visitor.proof())
                span.who { (caller.name) " · " (caller.repository.as_ref().map_or(caller.role.as_str(), |own| own.as_str())) }
                button.quiet { "Sign out" }
            }
        }
        main #main {
            p.notice.bad #offline role="status" hidden { "This page cannot be refreshed right now, so it may be out of date." }
            @if let Some(notice) = visitor.hold_notice() {
                p.notice.bad #held role="alert" {
                    @for (place, part) in sentence(&notice).split('`').enumerate() {
                        @if place % 2 == 0 { (part) } @else { code { (part) } }
                    }
                }
            }
            (content)
        }
    };
    document(status, title, body)
}
