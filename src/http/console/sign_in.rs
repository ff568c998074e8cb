//! Signing in with a token or a link, and signing out.

use actix_web::cookie::{Cookie, SameSite};
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};
use maud::{Markup, html};
use url::{Position, Url};

use super::layout::{self, Page, go_to};
use super::look::Look;
use super::params::Params;
use super::parts::sentence;
use super::visitor::{COOKIE, Visitor, code_in, entrance, refuse_other_sites};
use crate::http::input::read_call;
use crate::http::state::HttpState;
use crate::model::token::TokenHash;
use crate::service::{Code, Error, Result};

/// The page that was asked for, if it is one of ours.
fn destination(asked: &str) -> String {
    let here = Url::parse("http://console.invalid/").ok();
    let url = here.and_then(|here| here.join(asked).ok().filter(|url| url.origin() == here.origin()));
    url.filter(|url| !url.path().starts_with("//")).map_or("/".into(), |url| url[Position::BeforePath..].into())
}

fn token_form(look: &Look, next: &str, problem: Option<&str>) -> Markup {
    html! {
        form.fields method="post" action="/sign-in" {
            input type="hidden" name="next" value=(next);
            .field {
                label for="token" { "Token" }
                input #token type="password" name="token" required autofocus autocomplete="current-password"
                    aria-invalid=[problem.map(|_| "true")] aria-describedby="token-note";
                @match problem {
                    Some(problem) => p.problem #token-note role="alert" { (sentence(problem)) },
                    None => p.hint #token-note {
                        "Use the token that you were given."
                        @if !look.is_customer() { " An operator finds one in " code { "admin.token" } ", in the worker's folder." }
                    },
                }
            }
            button.primary { "Sign in" }
        }
    }
}

/// How a customer gets back in.
pub fn way_in(look: &Look, in_new_tab: bool) -> Markup {
    let product = look.portal().name.as_deref().unwrap_or("the product that sent you here");
    html! {
        p { "To continue, open the webhook settings in " (product) @if in_new_tab { ", in another tab. Then come back here" } "." }
        @if let Some((url, text)) = look.way_back() { a.button.primary href=(url) target=[in_new_tab.then_some("_blank")] { (text) } }
    }
}

fn page(look: &Look, status: StatusCode, title: &str, next: &str) -> HttpResponse {
    let content = html! {
        @if look.is_customer() {
            (way_in(look, false))
            details.more { summary { "Sign in with a token" } (token_form(look, next, None)) }
        } @else {
            @if status != StatusCode::OK { p { "Ask for a new one, or sign in with a token." } }
            (token_form(look, next, None))
        }
    };
    layout::bare(look, status, title, content)
}

/// Lax, or a link to a page from a chat or a mail would arrive without it.
fn cookie(request: &HttpRequest, value: String) -> Cookie<'static> {
    let came_from = request.headers().get(header::ORIGIN);
    let secure = request.connection_info().scheme() == "https"
        || came_from.is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    Cookie::build(COOKIE, value).path("/").http_only(true).same_site(SameSite::Lax).secure(secure).finish()
}

async fn read_form(request: &HttpRequest, payload: web::Payload) -> Result<Params> {
    refuse_other_sites(request)?;
    Params::parse(&read_call(None, request, payload).await?.text()?)
}

pub async fn show(state: web::Data<HttpState>, request: HttpRequest) -> Page {
    // Mail programs add parameters of their own to a link.
    let query = Params::parse(request.query_string())?;
    if let Some(link) = query.get::<String>("code")? {
        // Chat programs and mail scanners fetch a link to look at it. So it is a form that uses it up.
        let content = html! {
            form.fields #by-link method="post" action="/sign-in" { input type="hidden" name="code" value=(link); button.primary { "Continue" } }
        };
        let look = Look::of_stranger(&request, state.service.entrance(&link).await?);
        return Ok(layout::bare(&look, StatusCode::OK, "Signing in", content));
    }
    let came_by = entrance(&request).await;
    let has_ended = came_by.is_tenant && Visitor::find(&request).await.is_err();
    let title = if has_ended { "Your sign-in has ended" } else { "Sign in" };
    Ok(page(&Look::of_stranger(&request, came_by), StatusCode::OK, title, query.text("next")))
}

pub async fn submit(state: web::Data<HttpState>, request: HttpRequest, payload: web::Payload) -> Page {
    let (values, earlier) = (read_form(&request, payload).await?, code_in(&request));
    let (link, next) = (values.text("code"), values.text("next"));
    let signed_in = match link {
        "" => state.service.sign_in(TokenHash::of(values.text("token")), earlier.as_deref()).await,
        link => state.service.sign_in_by_link(link, earlier.as_deref()).await,
    };
    match signed_in {
        Ok(code) => {
            let mut response = go_to(&destination(next));
            _ = response.add_cookie(&cookie(&request, code));
            Ok(response)
        }
        Err(Error { code: Code::Unauthorized, message, .. }) if link.is_empty() => {
            let look = Look::of_stranger(&request, entrance(&request).await);
            Ok(layout::bare(&look, StatusCode::FORBIDDEN, "Sign in", token_form(&look, next, Some(&message))))
        }
        Err(Error { code: Code::Unauthorized, .. }) => {
            let look = Look::of_stranger(&request, state.service.entrance(link).await?);
            Ok(page(&look, StatusCode::FORBIDDEN, "This link has been used or has expired", ""))
        }
        Err(error) => Err(error),
    }
}

/// Ends whichever sign-in the browser has now, also from a tab that shows an earlier one.
pub async fn sign_out(state: web::Data<HttpState>, request: HttpRequest, payload: web::Payload) -> Page {
    read_form(&request, payload).await?;
    let came_by = entrance(&request).await;
    if let Some(code) = code_in(&request) {
        state.service.sign_out(&code).await?;
    }
    let mut response = match came_by.is_tenant {
        true => page(&Look::of_stranger(&request, came_by), StatusCode::OK, "You are signed out", ""),
        false => go_to("/sign-in"),
    };
    _ = response.add_removal_cookie(&cookie(&request, String::new()));
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_leads_only_to_our_own_pages() {
        assert_eq!(destination("/feeds/a?q=b%20c"), "/feeds/a?q=b%20c");
        for other in
            ["", "//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "/.//a.example", "javascript:a"]
        {
            assert_eq!(destination(other), "/", "{other}");
        }
    }
}
