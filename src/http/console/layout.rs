//! What surrounds every page, and the page for an error.

use actix_web::http::{StatusCode, header};
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError, dev};
use futures_util::future::LocalBoxFuture;
use maud::{DOCTYPE, Markup, html};

use super::parts::sentence;
use super::visitor::Visitor;
use crate::model::names::Repository;
use crate::model::token::Right;
use crate::service::{Code, Error};

pub type Page = Result<HttpResponse, PageError>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PageError(#[from] pub Error);

impl ResponseError for PageError {
    fn status_code(&self) -> StatusCode {
        self.0.status_code()
    }

    fn error_response(&self) -> HttpResponse {
        let title = match self.0.code {
            Code::Unauthorized => return go_to("/sign-in"),
            Code::NotFound => "Not found",
            Code::Gone => "No longer kept",
            Code::Forbidden => "Not allowed",
            Code::Unavailable | Code::RateLimited => "Try again in a moment",
            _ => "That did not work",
        };
        let content = html! { p { (sentence(&self.0.message)) } a.button href="/" { "Back to the overview" } };
        bare(self.status_code(), title, content)
    }
}

impl FromRequest for Visitor {
    type Error = PageError;
    type Future = LocalBoxFuture<'static, Result<Self, PageError>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Ok(Self::find(&request).await?) })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Section<'a> {
    /// With the repository that the page is about, in which the search box then looks.
    Subscriptions(Option<&'a Repository>),
    Feeds(Option<&'a Repository>),
    /// A page with a larger search box of its own.
    Search,
    Tokens,
}

pub fn go_to(path: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((header::LOCATION, path)).finish()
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
    let (current, repository) = match section {
        Section::Subscriptions(repository) => ("/", repository),
        Section::Feeds(repository) => ("/feeds", repository),
        Section::Search => ("/feeds", None),
        Section::Tokens => ("/tokens", None),
    };
    let link =
        |path: &str, text: &str| html! { a href=(path) aria-current=[(path == current).then_some("page")] { (text) } };
    let body = html! {
        a.skip-link href="#main" { "Skip to the content" }
        header.top {
            (brand())
            nav aria-label="Sections" {
                (link("/", "Subscriptions"))
                (link("/feeds", "Feeds"))
                @if caller.may(Right::Administer) { (link("/tokens", "Tokens")) }
            }
            @if section != Section::Search {
                form.find role="search" action="/feeds" {
                    input #find type="search" name="q" placeholder="Find an event" aria-label="Find an event by its id, number, key or text";
                    @if let Some(repository) = repository { input type="hidden" name="repository" value=(repository); }
                }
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
