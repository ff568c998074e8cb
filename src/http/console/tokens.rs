use actix_web::http::StatusCode;
use actix_web::{HttpRequest, ResponseError, web};
use maud::html;

use super::layout::{self, Section};
use super::parts::{self, Filled, link};
use super::visitor::Visitor;
use super::{Page, actions, go_to};
use crate::http::input::{Params, origin};
use crate::http::wire::{self, TokenFields};
use crate::model::token::Role;

const ROLES: &[(&str, &str)] = &[
    ("publish", "Publish: an application"),
    ("manage", "Manage: a customer's own webhooks"),
    ("read", "Read: a dashboard"),
    ("admin", "Admin: everything"),
];

pub async fn list(visitor: Visitor, query: Params) -> Page {
    render(&visitor, &query, &Filled { values: &Params::default(), error: None }).await
}

async fn render(visitor: &Visitor, query: &Params, form: &Filled<'_>) -> Page {
    let page = visitor.tokens(query.text("after"), 100).await?;
    let first = (!query.text("after").is_empty()).then(|| ("/tokens".into(), "First"));
    let content = html! {
        .heading { h1 { "Tokens" } }
        (actions::outcome(query))
        .split {
            div {
                .card {
                    @if page.items.is_empty() {
                        (parts::empty("No tokens yet", html! { p { "Make one for each application and customer, so that each can be revoked alone." } }))
                    } @else {
                        table {
                            thead { tr { th { "Token" } th { "Role" } th.wide { "Expires" } th { span.unseen { "Actions" } } } }
                            tbody {
                                @for token in &page.items {
                                    tr {
                                        td.lead { strong.clip { (token.name) } small.clip { "made " (parts::time(token.created_at)) } }
                                        td { (token.role) small { (token.repository.as_ref().map_or("all repositories", |own| own.as_str())) } }
                                        td.wide { (parts::time_or(token.expires_at, "Never")) }
                                        td.end { a.button href={ "/tokens/" (token.id) "/revoke" } { "Revoke…" } }
                                    }
                                }
                            }
                        }
                    }
                }
                (parts::pager(first, page.next.map(|next| (link("/tokens", &[("after", &next)]), "Next"))))
            }
            form.card.padded.fields method="post" action="/tokens" {
                h2 { "New token" }
                (visitor.proof())
                (form.other_problem(&["name", "role", "repository", "expiresIn"]))
                (form.input("name", "Name", "Who or what it is for", ""))
                (form.select("role", "Role", ROLES, ""))
                (form.input("repository", "Repository", "All", "The only one that it sees. Manage needs one."))
                (form.input("expiresIn", "Expires in", "Never", "Such as 12h or 90d."))
                .buttons { button.primary { "Make token" } }
            }
        }
    };
    Ok(layout::page_with(
        form.error.map_or(StatusCode::OK, ResponseError::status_code),
        visitor,
        Section::Tokens,
        "Tokens",
        content,
    ))
}

pub async fn create(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    let values = visitor.form(&request, payload).await?;
    let role = values.get("role")?.unwrap_or(Role::Publish);
    let fields = TokenFields {
        name: values.text("name").into(),
        role,
        repository: values.get("repository")?,
        expires_in: values.get("expiresIn")?,
    };
    let made = match visitor.create_token(&wire::json(&fields), &origin(&request)).await {
        Ok(made) => made,
        Err(error) => {
            return render(&visitor, &Params::default(), &Filled { values: &values, error: Some(&error) }).await;
        }
    };
    let content = html! {
        .card.padded.fields.narrow data-address="/tokens" {
            h1 { "The token is made" }
            p { "Copy it now. " strong { "It is not shown again." } }
            (parts::copyable("token", &fields.name, &made.token))
            @if role != Role::Publish { (parts::copyable("link", "A link that signs in once, within 15 minutes", &made.sign_in_url)) }
            .buttons { a.button.primary href="/tokens" { "Continue" } }
        }
    };
    Ok(layout::page(&visitor, Section::Tokens, "The token is made", content))
}

pub async fn ask_to_revoke(visitor: Visitor, id: web::Path<String>) -> Page {
    let token = visitor.token(&id).await?;
    let content = html! {
        (parts::back("/tokens", "Tokens"))
        form.card.padded.fields.narrow method="post" action={ "/tokens/" (token.id) "/revoke" } {
            h1 { "Revoke " (token.name) "?" }
            (visitor.proof())
            p { "Whatever uses this " (token.role) " token is refused from now on, and whoever signed in with it is signed out. This cannot be undone." }
            .buttons { button.primary.danger { "Revoke" } a.button href="/tokens" { "Cancel" } }
        }
    };
    Ok(layout::page(&visitor, Section::Tokens, "Revoke a token", content))
}

pub async fn revoke(visitor: Visitor, id: web::Path<String>, request: HttpRequest, payload: web::Payload) -> Page {
    visitor.form(&request, payload).await?;
    visitor.revoke_token(&id).await?;
    Ok(go_to("/tokens?done=revoke"))
}
