//! What every posted form goes through. It must come from our own page, it acts once, and what was typed is
//! not lost to a sign-in that has ended or a database that is away.

use actix_web::body::to_bytes;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, ResponseError, Route, web};
use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};

use super::layout::{self, Page, go_to};
use super::params::Params;
use super::parts::{capital, sentence};
use super::sign_in::way_in;
use super::visitor::{Visitor, look_of, proof, refuse_other_sites};
use crate::http::input::read_call;
use crate::service::types::json;
use crate::service::{Code, Error, Submitted};

/// The fields that a person does not see.
const INTERNAL: [&str; 5] = ["csrf", "account", "once", "was", "confirmed"];

/// The route of a form that `handle` carries out.
pub fn form(handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> Page + Copy + 'static) -> Route {
    web::post().to(move |request: HttpRequest, payload: web::Payload| async move {
        refuse_other_sites(&request)?;
        let found = Visitor::find(&request).await;
        let values = Params::parse(&read_call(found.as_deref().ok(), &request, payload).await?.text()?)?;
        let visitor = match found {
            Ok(visitor) if visitor.has_sent(&values) => visitor,
            Ok(visitor) if visitor.look.account.as_deref() == Some(values.text("account")) => {
                let error = Error::new(Code::Forbidden, "this form is from an earlier sign-in, so nothing was done");
                return Ok(keep(&request, &values, Some(&visitor), &error).await);
            }
            Ok(visitor) => return Ok(of_another_account(&visitor)),
            Err(error) => return Ok(keep(&request, &values, None, &error).await),
        };
        // A double click hangs up on the first request, which must still finish and leave its answer.
        let work = actix_rt::spawn(async move {
            match once(&visitor, &request, &values, handle).await {
                Err(error) if matches!(error.code, Code::Unavailable | Code::RateLimited | Code::Internal) => {
                    Ok(keep(&request, &values, Some(&visitor), &error).await)
                }
                page => page,
            }
        });
        work.await.map_err(|_| Error::new(Code::Internal, "the server met an error of its own"))?
    })
}

/// The answer to a form that took effect.
#[derive(Serialize, Deserialize)]
enum Answer {
    GoTo(String),
    Show(String),
}

impl Answer {
    async fn of(response: HttpResponse) -> Self {
        match response.headers().get(header::LOCATION).and_then(|path| path.to_str().ok()) {
            Some(path) => Self::GoTo(path.into()),
            None => {
                Self::Show(String::from_utf8_lossy(&to_bytes(response.into_body()).await.unwrap_or_default()).into())
            }
        }
    }

    fn into_response(self) -> HttpResponse {
        match self {
            Self::GoTo(path) => go_to(&path),
            Self::Show(page) => layout::respond(StatusCode::OK, PreEscaped(page)),
        }
    }
}

async fn once(
    visitor: &Visitor,
    request: &HttpRequest,
    values: &Params,
    handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> Page,
) -> Page {
    if values.text("once").is_empty() {
        return handle(visitor, request, values).await;
    }
    let identity = json(&(&visitor.code, request.path(), Vec::from_iter(values.pairs())));
    let submission = match visitor.submit(&identity).await? {
        Submitted::First(submission) => submission,
        Submitted::Again(answer) => {
            let answer = answer.and_then(|answer| serde_json::from_slice::<Answer>(&answer).ok());
            let done = || Error::new(Code::Conflict, "this was done already, so nothing was done again");
            return Ok(answer.ok_or_else(done)?.into_response());
        }
    };
    match handle(visitor, request, values).await {
        Ok(response) if response.status().as_u16() < 400 => {
            let answer = Answer::of(response).await;
            // The answer may show a secret for the only time, so it is given even if it cannot be stored.
            _ = visitor.settle(submission, Some(json(&answer).as_bytes())).await;
            Ok(answer.into_response())
        }
        refused => {
            _ = visitor.settle(submission, None).await;
            refused
        }
    }
}

/// What was typed is neither shown nor sent on: it is another account's, and may hold its credentials.
fn of_another_account(visitor: &Visitor) -> HttpResponse {
    let content = html! {
        p role="alert" { "This form is from an earlier sign-in to another account, so nothing was done. This browser is now signed in as " strong { (visitor.caller.name) } "." }
        a.button.primary href="/" { "Continue with that account" }
    };
    layout::bare(&visitor.look, StatusCode::FORBIDDEN, "The account has changed", content)
}

/// A page that needs no database, holds all that was typed, and sends it again.
async fn keep(request: &HttpRequest, values: &Params, visitor: Option<&Visitor>, error: &Error) -> HttpResponse {
    let (is_signed_out, look) = (error.code == Code::Unauthorized, look_of(request, error).await);
    let typed = Vec::from_iter(values.pairs().filter(|(name, value)| !INTERNAL.contains(name) && !value.is_empty()));
    let content = html! {
        @if is_signed_out {
            p.notice.bad role="alert" { "Your sign-in has ended, so nothing was done." }
            @if look.is_customer() { (way_in(&look, true)) }
            @else { p { a href="/sign-in" target="_blank" { "Sign in again in a new tab" } ", or open a new sign-in link. Then come back here." } }
        } @else {
            p.notice.bad role="alert" { (sentence(&look.reader.words(&error.message))) }
        }
        form.fields method="post" action=(request.path()) {
            (visitor.map_or_else(|| proof(values.text("csrf"), values.text("account")), Visitor::proof))
            @for (name, value) in values.pairs().filter(|(name, _)| !matches!(*name, "csrf" | "account" | "once")) {
                input type="hidden" name=(name) value=(value);
            }
            @if !typed.is_empty() {
                p { "What you entered is kept on this page:" }
                dl.facts { @for (name, value) in typed { dt { (capital(&look.reader.words(name))) } dd { (value) } } }
            }
            .buttons { button.primary { "Send it again" } a.button href="/" { "Cancel" } }
        }
    };
    let status = if is_signed_out { StatusCode::FORBIDDEN } else { error.status_code() };
    layout::bare(&look, status, "That did not go through", content)
}
