use actix_web::cookie::{Cookie, SameSite};
use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use maud::html;

use super::layout::{self, Page, go_to};
use super::params::Params;
use super::parts;
use super::visitor::{COOKIE, Visitor, refuse_other_sites};
use crate::http::state::HttpState;
use crate::model::token::TokenHash;
use crate::service::{Code, Error, Result};

fn page(problem: Option<&str>) -> HttpResponse {
    let content = html! {
        form.fields method="post" action="/sign-in" {
            .field {
                label for="token" { "Token" }
                input #token type="password" name="token" required autofocus autocomplete="current-password"
                    aria-invalid=[problem.map(|_| "true")] aria-describedby="token-note";
                @match problem {
                    Some(problem) => p.problem #token-note role="alert" { (parts::sentence(problem)) },
                    None => p.hint #token-note { "Use the token that you were given. An operator finds one in " code { "admin.token" } ", in the worker's folder." },
                }
            }
            button.primary { "Sign in" }
        }
    };
    layout::bare(if problem.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK }, "Sign in", content)
}

/// Lax, or a sign-in link that is opened from a chat would arrive without it.
fn cookie(request: &HttpRequest, value: String) -> Cookie<'static> {
    let secure = request.connection_info().scheme() == "https";
    Cookie::build(COOKIE, value).path("/").http_only(true).same_site(SameSite::Lax).secure(secure).finish()
}

fn enter(request: &HttpRequest, signed_in: Result<String>) -> Page {
    match signed_in {
        Ok(code) => {
            let mut response = go_to("/");
            _ = response.add_cookie(&cookie(request, code));
            Ok(response)
        }
        Err(Error { code: Code::Unauthorized, message, .. }) => Ok(page(Some(&message))),
        Err(error) => Err(error.into()),
    }
}

async fn read_form(state: &HttpState, request: &HttpRequest, payload: web::Payload) -> Result<Params> {
    refuse_other_sites(request)?;
    Params::parse(&state.strangers.read(request, payload).await?.text()?)
}

pub async fn show(state: web::Data<HttpState>, request: HttpRequest) -> Page {
    // Mail programs add parameters of their own to a link.
    match Params::parse(request.query_string())?.text("code") {
        "" => Ok(page(None)),
        link => enter(&request, state.service.sign_in_by_link(link).await),
    }
}

pub async fn submit(state: web::Data<HttpState>, request: HttpRequest, payload: web::Payload) -> Page {
    let token = TokenHash::of(read_form(&state, &request, payload).await?.text("token"));
    enter(&request, state.service.sign_in(token).await)
}

pub async fn sign_out(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    if !visitor.has_sent(&read_form(HttpState::of(&request), &request, payload).await?) {
        return Err(Error::new(Code::Forbidden, "this form is from an earlier sign-in; open the page again").into());
    }
    visitor.service.sign_out(&visitor.code).await?;
    let mut response = go_to("/sign-in");
    _ = response.add_removal_cookie(&cookie(&request, String::new()));
    Ok(response)
}
