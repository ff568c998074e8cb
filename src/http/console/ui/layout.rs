//! The HTML document, header and navigation around every page.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use maud::{DOCTYPE, Markup, html};

use super::branding::Branding;
use super::parts::sentence;
use crate::http::console::pages;
use crate::http::console::visitor::Visitor;
use crate::model::names::Repository;

pub type PageResult = crate::service::Result<HttpResponse>;

/// The part of the console that a page belongs to, which the navigation highlights.
#[derive(Clone, Copy, PartialEq)]
pub enum Section<'a> {
    /// The repository, here and in `Feeds`, is the one that the page is about. The header's search box searches it.
    Subscriptions(Option<&'a Repository>),
    Feeds(Option<&'a Repository>),
    /// A page with its own search form, so the header has none.
    Search,
    /// Any other page, with the path of the menu item to highlight.
    At(&'static str),
}

pub fn redirect(path: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((header::LOCATION, path)).finish()
}

pub fn respond(status: StatusCode, markup: Markup) -> HttpResponse {
    HttpResponse::build(status).content_type("text/html; charset=utf-8").body(markup.into_string())
}

fn document(branding: &Branding, status: StatusCode, title: &str, body: Markup) -> HttpResponse {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · " (branding.name()) }
                link rel="icon" href=(branding.icon());
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" defer {}
            }
            body data-account=[&branding.account] {
                (body)
                @if branding.account.is_some() {
                    template #other-account {
                        main.bare { .card.padded role="alert" {
                            h1 { "The account has changed" }
                            p { "This browser has signed in to another account in another tab, and can be in only one at a time." }
                            a.button.primary href="/" { "Continue with that account" }
                        } }
                    }
                }
            }
        }
    };
    respond(status, page)
}

/// A page with no navigation.
pub fn bare(branding: &Branding, status: StatusCode, title: &str, content: Markup) -> HttpResponse {
    document(
        branding,
        status,
        title,
        html! { main.bare { (branding.brand()) .card.padded { h1 { (title) } (content) } } },
    )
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
    let branding = &visitor.branding;
    let within = caller.repository.as_ref().map_or(caller.role.as_str(), |own| own.as_str());
    let (current, repository) = match section {
        Section::Subscriptions(repository) => (pages::overview::PATH, repository),
        Section::Feeds(repository) => (pages::feeds::PATH, repository),
        Section::Search => (pages::feeds::PATH, None),
        Section::At(path) => (path, None),
    };
    let body = html! {
        a.skip-link href="#main" { "Skip to the content" }
        @if let Some((url, text)) = branding.return_link() { nav.return-link aria-label="Leave" { a href=(url) { "← " (text) } } }
        header.top {
            (branding.brand())
            nav aria-label="Sections" {
                @for item in pages::menu(visitor) { a href=(item.path) aria-current=[(item.path == current).then_some("page")] { (item.text) } }
            }
            @if section != Section::Search {
                form.find role="search" action="/feeds" {
                    input #find type="search" name="q" placeholder="Find an event" aria-label="Find an event by its id, number, key or text";
                    @if let Some(repository) = repository { input type="hidden" name="repository" value=(repository); }
                }
            }
            form.account method="post" action="/sign-out" {
                (visitor.hidden_fields_about(None))
                span.who { (caller.name) @if caller.name != within { " · " (within) } }
                button.quiet { "Sign out" }
            }
        }
        main #main {
            p.notice.bad #offline role="status" hidden { "This page cannot be refreshed right now, so it may be out of date." }
            @if let Some(notice) = visitor.copy_hold_error() {
                p.notice.bad #held role="alert" {
                    @for (index, part) in sentence(notice.message_for(branding.reader)).split('`').enumerate() {
                        @if index % 2 == 0 { (part) } @else { code { (part) } }
                    }
                }
            }
            (content)
        }
    };
    document(branding, status, title, body)
}
