use actix_web::HttpRequest;
use maud::html;

use super::layout::{self, Section};
use super::parts::{self, link};
use super::visitor::Visitor;
use super::{Page, go_to};
use crate::http::input::{Params, segment};
use crate::model::names::Repository;
use crate::model::token::Right;

pub async fn list(visitor: Visitor, query: Params) -> Page {
    if let Some(repository) = visitor.caller.repository.clone().or(query.get("repository")?) {
        return Ok(go_to(&format!("/feeds/{repository}")));
    }
    let after = query.get::<Repository>("after")?;
    let page = visitor.repositories(after.clone(), 100).await?;
    let content = html! {
        .heading {
            h1 { "Feeds" }
            form.search role="search" action="/feeds" {
                input type="search" name="repository" placeholder="Go to a repository" aria-label="Go to a repository"
                    pattern=r"[A-Za-z0-9][A-Za-z0-9_\-]{0,63}";
            }
        }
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
                        @for repository in &page.items {
                            tr { td.lead { a href={ "/feeds/" (repository.name) } { (repository.name) } } td.end.mono { "#" (repository.head) } }
                        }
                    }
                }
            }
        }
        (parts::pager(after.map(|_| ("/feeds".into(), "First")), page.next.map(|next| (link("/feeds", &[("after", &next)]), "Next"))))
    };
    Ok(layout::page(&visitor, Section::Feeds, "Feeds", content))
}

pub async fn show(visitor: Visitor, request: HttpRequest, query: Params) -> Page {
    let (repository, before) = (segment::<Repository>(&request, "repository")?, query.get("before")?);
    let page = visitor.latest(&repository, before, 25).await?;
    let path = format!("/feeds/{repository}");
    let content = html! {
        @if visitor.caller.repository.is_none() { (parts::back("/feeds", "Feeds")) }
        .heading {
            div { h1 { (repository) } p.muted { "Its events, newest first." } }
            @if visitor.caller.may(Right::Manage) { a.button href={ "/new-subscription?repository=" (repository) } { "Subscribe" } }
        }
        #live {
            .card {
                @for event in &page.items { (parts::event(event, html! {})) }
                @if page.items.is_empty() { (parts::empty("No events", html! { p { "Events appear here as they are published." } })) }
            }
            (parts::pager(before.map(|_| (path.clone(), "Newest")), page.next.map(|next| (format!("{path}?before={next}"), "Older"))))
        }
    };
    Ok(layout::page(&visitor, Section::Feeds, repository.as_str(), content))
}
