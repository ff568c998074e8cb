//! Signing in with a token or a link, and signing out.

use actix_web::cookie::{Cookie, SameSite};
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};
use maud::{Markup, html};
use url::{Position, Url};

use super::Page;
use crate::http::console::params::Params;
use crate::http::console::ui::branding::Branding;
use crate::http::console::ui::layout::{self, PageResult, redirect};
use crate::http::console::ui::parts::sentence;
use crate::http::console::visitor::{
    BROWSER_COOKIE, COOKIE, Visitor, cookie_code, refuse_other_sites, sign_in_context,
};
use crate::http::input::read_body;
use crate::http::state::HttpState;
use crate::model::names::random_hex;
use crate::model::token::TokenHash;
use crate::service::{Code, Error, Result};

pub const PAGE: Page = Page { routes, menu_item: |_| None };

fn routes(app: &mut web::ServiceConfig) {
    app.route("/sign-in", web::get().to(show));
    app.route("/sign-in", web::post().to(submit));
    app.route("/sign-out", web::post().to(sign_out));
}

/// Returns where to go after signing in: the requested page if it is on this site, or else `/`.
fn destination(asked: &str) -> String {
    let here = Url::parse("http://console.invalid/").ok();
    let url = here.and_then(|here| here.join(asked).ok().filter(|url| url.origin() == here.origin()));
    url.filter(|url| !url.path().starts_with("//")).map_or("/".into(), |url| url[Position::BeforePath..].into())
}

fn token_form(branding: &Branding, next: &str, problem: Option<&str>) -> Markup {
    html! {
        form.fields method="post" action="/sign-in" {
            input type="hidden" name="next" value=(next);
            .field {
                label for="token" { "Token" }
                input #token type="password" name="token" required autofocus autocomplete="current-password"
                    aria-invalid=[problem.map(|_| "true")] aria-describedby="token-note";
                @match problem {
                    Some(problem) => p.field-error #token-note role="alert" { (sentence(problem)) },
                    None => p.hint #token-note {
                        "Use the token that you were given."
                        @if !branding.is_customer() { " An operator finds one in " code { "admin.token" } ", in the worker's directory." }
                    },
                }
            }
            button.primary { "Sign in" }
        }
    }
}

/// Tells a customer how to sign in again from the product.
pub fn sign_in_help(branding: &Branding, in_new_tab: bool) -> Markup {
    let product = branding.portal().name.as_deref().unwrap_or("the product that sent you here");
    html! {
        p { "To continue, open the webhook settings in " (product) @if in_new_tab { ", in another tab. Then come back here" } "." }
        @if let Some((url, text)) = branding.return_link() { a.button.primary href=(url) target=[in_new_tab.then_some("_blank")] { (text) } }
    }
}

fn page(branding: &Branding, status: StatusCode, title: &str, next: &str) -> HttpResponse {
    let content = html! {
        @if branding.is_customer() {
            (sign_in_help(branding, false))
            details.more { summary { "Sign in with a token" } (token_form(branding, next, None)) }
        } @else {
            @if status != StatusCode::OK { p { "Ask for a new one, or sign in with a token." } }
            (token_form(branding, next, None))
        }
    };
    layout::bare(branding, status, title, content)
}

/// Builds a cookie. It is `SameSite=Lax`, because a link from a chat or a mail would not carry a strict one.
fn cookie(request: &HttpRequest, name: &'static str, value: String) -> Cookie<'static> {
    let came_from = request.headers().get(header::ORIGIN);
    let secure = request.connection_info().scheme() == "https"
        || came_from.is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    Cookie::build(name, value).path("/").http_only(true).same_site(SameSite::Lax).secure(secure).finish()
}

async fn read_form(request: &HttpRequest, payload: web::Payload) -> Result<Params> {
    refuse_other_sites(request)?;
    Params::parse(&read_body(None, request, payload).await?.text()?)
}

async fn show(state: web::Data<HttpState>, request: HttpRequest) -> PageResult {
    // Unknown parameters are allowed here, because mail programs add their own to a link.
    let query = Params::parse(request.query_string())?;
    if let Some(link) = query.get::<String>("code")? {
        // Chat programs and mail scanners fetch links to preview them, so only a POST uses the link up.
        let content = html! {
            form.fields #by-link method="post" action="/sign-in" { input type="hidden" name="code" value=(link); button.primary { "Continue" } }
        };
        let branding = Branding::anonymous(&request, state.service.sign_in_context(&link).await?);
        return Ok(layout::bare(&branding, StatusCode::OK, "Signing in", content));
    }
    let context = sign_in_context(&request).await;
    let has_ended = context.is_tenant && Visitor::find(&request).await.is_err();
    let title = if has_ended { "Your sign-in has ended" } else { "Sign in" };
    Ok(page(&Branding::anonymous(&request, context), StatusCode::OK, title, query.text("next")))
}

async fn submit(state: web::Data<HttpState>, request: HttpRequest, payload: web::Payload) -> PageResult {
    let values = read_form(&request, payload).await?;
    let earlier = cookie_code(&request);
    let link = values.text("code");
    let next = values.text("next");
    let signed_in = match link {
        "" => state.service.sign_in(TokenHash::of(values.text("token")), earlier.as_deref()).await,
        link => state.service.sign_in_by_link(link, earlier.as_deref()).await,
    };
    match signed_in {
        Ok(code) => {
            let mut response = redirect(&destination(next));
            _ = response.add_cookie(&cookie(&request, COOKIE, code));
            if request.cookie(BROWSER_COOKIE).is_none() {
                _ = response.add_cookie(&cookie(&request, BROWSER_COOKIE, random_hex::<32>()));
            }
            Ok(response)
        }
        Err(Error { code: Code::Unauthorized, message, .. }) if link.is_empty() => {
            let branding = Branding::anonymous(&request, sign_in_context(&request).await);
            Ok(layout::bare(&branding, StatusCode::FORBIDDEN, "Sign in", token_form(&branding, next, Some(&message))))
        }
        Err(Error { code: Code::Unauthorized, .. }) => {
            let branding = Branding::anonymous(&request, state.service.sign_in_context(link).await?);
            Ok(page(&branding, StatusCode::FORBIDDEN, "This link has been used or has expired", ""))
        }
        Err(error) => Err(error),
    }
}

/// Ends the browser's current sign-in. The form needs no CSRF token, so it also works from a tab of an earlier sign-in.
async fn sign_out(state: web::Data<HttpState>, request: HttpRequest, payload: web::Payload) -> PageResult {
    read_form(&request, payload).await?;
    let context = sign_in_context(&request).await;
    if let Some(code) = cookie_code(&request) {
        state.service.sign_out(&code).await?;
    }
    let mut response = if context.is_tenant {
        page(&Branding::anonymous(&request, context), StatusCode::OK, "You are signed out", "")
    } else {
        redirect("/sign-in")
    };
    _ = response.add_removal_cookie(&cookie(&request, COOKIE, String::new()));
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
