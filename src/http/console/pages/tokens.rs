//! The pages that list, create and revoke tokens.

use actix_web::{HttpRequest, web};
use maud::html;

use super::{MenuItem, Page};
use crate::http::console::forms::submit::form;
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::notices;
use crate::http::console::ui::parts::{self, link};
use crate::http::console::visitor::Visitor;
use crate::http::state::HttpState;
use crate::model::token::{Permission, Role, TokenFields};
use crate::service::types::TokenQuery;

const LABELS: Labels = &[("name", "Name"), ("role", "Role"), ("repository", "Repository"), ("expiresIn", "Expires in")];
const ROLES: &[(&str, &str)] = &[
    ("publish", "Publish: an application"),
    ("manage", "Manage: a customer's own webhooks"),
    ("read", "Read: a dashboard"),
    ("admin", "Admin: everything"),
];

const PATH: &str = "/tokens";

pub const PAGE: Page = Page { routes, menu_item };

fn routes(app: &mut web::ServiceConfig) {
    app.route(PATH, web::get().to(list));
    app.route(PATH, form(create));
    app.route("/tokens/{id}/revoke", web::get().to(confirm_revoke));
    app.route("/tokens/{id}/revoke", form(revoke));
}

fn menu_item(visitor: &Visitor) -> Option<MenuItem> {
    visitor.caller.may(Permission::Administer).then(|| MenuItem { path: PATH, text: "Tokens".into() })
}

async fn list(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &[notices::PARAMETERS, &["q", "after"]].concat())?;
    render(&visitor, &query, &FormState::new(&visitor, LABELS, &Params::default(), None)).await
}

async fn render(visitor: &Visitor, query: &Params, form: &FormState<'_>) -> PageResult {
    let page =
        visitor.tokens(TokenQuery { contains: query.get("q")?, after: query.get("after")?, limit: None }).await?;
    let text = query.text("q");
    let path = |after: &str| link(PATH, &[("q", text), ("after", after)]);
    let first = (!query.text("after").is_empty()).then(|| (path(""), "Newest"));
    let content = html! {
        .heading {
            h1 { "Tokens" }
            form.search role="search" action="/tokens" {
                input type="search" name="q" value=(text) placeholder="Filter by name, role or repository" aria-label="Filter the tokens";
            }
        }
        (notices::general(visitor, query)?)
        .split {
            div {
                .card {
                    @if page.items.is_empty() && !text.is_empty() {
                        (parts::empty("Nothing matches", html! { p { a href="/tokens" { "Show all tokens" } } }))
                    } @else if page.items.is_empty() {
                        (parts::empty("No tokens yet", html! { p { "Make one for each application and customer, so that each can be revoked alone." } }))
                    } @else {
                        table {
                            thead { tr { th { "Token" } th { "Role" } th.wide-only { "Expires" } th { span.visually-hidden { "Actions" } } } }
                            tbody {
                                @for token in &page.items {
                                    tr {
                                        td.lead { strong.clip { (token.name) } small.clip { "made " (parts::time(token.created_at)) @if token.own { " · you are signed in with it" } } }
                                        td { (token.role) small { (token.repository.as_ref().map_or("all repositories", |own| own.as_str())) } }
                                        td.wide-only { (parts::time_or(token.expires_at, "Never")) }
                                        td.end { a.button href={ "/tokens/" (token.id) "/revoke" } { "Revoke…" } }
                                    }
                                }
                            }
                        }
                    }
                }
                (parts::pager(first, page.next.map(|next| (path(&next), "Older"))))
            }
            form.card.padded.fields method="post" action="/tokens" autocomplete="off" {
                h2 { "New token" }
                (visitor.hidden_fields())
                (form.summary())
                (form.input("name", "Who or what it is for", ""))
                (form.select("role", ROLES, ""))
                (form.input("repository", "All", "The only one that it sees. Manage needs one."))
                (form.input("expiresIn", "Never", "Such as 12h or 90d."))
                .buttons { button.primary { "Create token" } }
            }
        }
    };
    Ok(layout::page_with(form.status(), visitor, Section::At(PATH), "Tokens", content))
}

async fn create(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    let name = values.text("name");
    let role = values.get("role")?.unwrap_or(Role::Publish);
    let made = async {
        let repository = values.get("repository")?;
        let expires_in = values.get("expiresIn")?;
        visitor
            .create_token(TokenFields { name: name.into(), role, repository, expires_in }, &HttpState::origin(request))
            .await
    };
    let made = match made.await {
        Ok(made) => made,
        Err(error) => {
            let error = user_error(error)?;
            return render(visitor, &Params::default(), &FormState::new(visitor, LABELS, values, Some(&error))).await;
        }
    };
    let content = html! {
        .card.padded.fields.narrow data-reload-url="/tokens" {
            h1 { "The token is created" }
            p { "Copy it now. " strong { "It is not shown again." } }
            (parts::copyable("token", name, &made.token))
            @if role != Role::Publish { (parts::copyable("link", "A link that signs in once, within 15 minutes", &made.sign_in_url)) }
            .buttons { a.button.primary href="/tokens" { "Continue" } }
        }
    };
    Ok(layout::page(visitor, Section::At(PATH), "The token is created", content))
}

async fn confirm_revoke(visitor: Visitor, request: HttpRequest, id: web::Path<String>) -> PageResult {
    Params::from_query(&request, &[])?;
    let token = visitor.token(&id).await?;
    let content = html! {
        (parts::back("/tokens", "Tokens"))
        form.card.padded.fields.narrow method="post" action={ "/tokens/" (token.id) "/revoke" } {
            h1 { "Revoke " (token.name) "?" }
            (visitor.hidden_fields())
            @if token.own {
                p.notice.warn role="alert" { "You are signed in with this token, and will be signed out. To get back in you need another one, so make that first." }
            }
            @if token.is_in_token_file() {
                p.notice.warn role="alert" {
                    "This is the token in a worker's file " code { "admin.token" } ", which the " code { "hookrail" } " commands on its machine use. "
                    "They fail until that worker is restarted, which writes a new one, unless " code { "HOOKRAIL_TOKEN" } " holds another admin token."
                }
            }
            p { "Whatever uses this " (token.role) " token is refused from now on, and whoever signed in with it is signed out. " @if token.role == Role::Admin { "So are the customers whom it let into the portal. " } "This cannot be undone." }
            .buttons { button.primary.danger { "Revoke" } a.button href="/tokens" { "Cancel" } }
        }
    };
    Ok(layout::page(&visitor, Section::At(PATH), "Revoke a token", content))
}

async fn revoke(visitor: &Visitor, request: &HttpRequest, _: &Params) -> PageResult {
    visitor.revoke_token(request.match_info().query("id")).await?;
    Ok(redirect("/tokens?done=revoke"))
}
