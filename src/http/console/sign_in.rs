use std::time::Duration;

use actix_web::cookie::{Cookie, SameSite};
use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use maud::html;

use super::visitor::{COOKIE, Visitor, refuse_other_sites};
use super::{Page, go_to, layout, parts};
use crate::clock;
use crate::http::Service;
use crate::http::error::{ApiError, Code, Result};
use crate::http::input::Params;
use crate::model::names::random_hex;
use crate::model::token::{Right, TokenHash};
use crate::store::tokens::{self, SignIn};

const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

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

async fn begin_session(service: &Service, request: &HttpRequest, token: TokenHash) -> Result<HttpResponse> {
    match service.authenticate(token).await {
        Ok(caller) if caller.may(Right::Read) => {}
        Ok(_) => return Ok(page(Some("this token can only publish"))),
        Err(ApiError { code: Code::Unauthorized, message, .. }) => return Ok(page(Some(&message))),
        Err(error) => return Err(error),
    }
    let (code, until) = (random_hex::<32>(), clock::now() + SESSION_LIFETIME);
    tokens::add_sign_in(&mut service.pool.get().await?, SignIn::Session, TokenHash::of(&code), token, until).await?;
    let mut response = go_to("/");
    _ = response.add_cookie(&cookie(request, code));
    Ok(response)
}

async fn take(service: &Service, kind: SignIn, code: TokenHash) -> Result<Option<TokenHash>> {
    Ok(tokens::take_sign_in(&mut service.pool.get().await?, kind, code).await?)
}

pub async fn show(service: web::Data<Service>, request: HttpRequest, query: Params) -> Page {
    if query.text("code").is_empty() {
        return Ok(page(None));
    }
    match take(&service, SignIn::Link, TokenHash::of(query.text("code"))).await? {
        Some(token) => Ok(begin_session(&service, &request, token).await?),
        None => Ok(page(Some("this link has been used or has expired; ask for a new one, or sign in with a token"))),
    }
}

pub async fn submit(service: web::Data<Service>, request: HttpRequest, payload: web::Payload) -> Page {
    refuse_other_sites(&request)?;
    let form = Params::parse(&service.sign_ins.read(&request, payload).await?.text()?)?;
    Ok(begin_session(&service, &request, TokenHash::of(form.text("token"))).await?)
}

pub async fn sign_out(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    visitor.form(&request, payload).await?;
    take(&visitor.service, SignIn::Session, visitor.code).await?;
    let mut response = go_to("/sign-in");
    _ = response.add_removal_cookie(&cookie(&request, String::new()));
    Ok(response)
}
