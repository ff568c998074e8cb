//! The handling that all posted forms share. A form must come from our own page and takes effect only once. If the
//! sign-in has ended or the database is unavailable, the user's input is kept so that it can be sent again.

use actix_web::body::to_bytes;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, ResponseError, Route, web};
use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};

use super::layout::{self, PageResult, redirect};
use super::params::Params;
use super::parts::{capital, sentence};
use super::sign_in::sign_in_help;
use super::visitor::{Visitor, error_branding, hidden_fields, refuse_other_sites};
use crate::http::input::read_body;
use crate::service::types::json;
use crate::service::{Code, Error, Submitted};

/// The hidden fields, which are not listed as the user's input.
const HIDDEN_FIELDS: [&str; 5] = ["csrf", "account", "once", "was", "confirmed"];

/// Returns the POST route for a form that `handle` carries out.
pub fn form(handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> PageResult + Copy + 'static) -> Route {
    web::post().to(move |request: HttpRequest, payload: web::Payload| async move {
        refuse_other_sites(&request)?;
        let found = Visitor::find(&request).await;
        let values = Params::parse(&read_body(found.as_deref().ok(), &request, payload).await?.text()?)?;
        let visitor = match found {
            Ok(visitor) if visitor.has_csrf_token(&values) => visitor,
            Ok(visitor) if visitor.branding.account.as_deref() == Some(values.text("account")) => {
                let error = Error::new(Code::Forbidden, "this form is from an earlier sign-in, so nothing was done");
                return Ok(resubmit_page(&request, &values, Some(&visitor), &error).await);
            }
            Ok(visitor) => return Ok(account_changed_page(&visitor)),
            Err(error) => return Ok(resubmit_page(&request, &values, None, &error).await),
        };
        // A double click aborts the first request. The work is spawned so that it still finishes and stores its
        // response.
        let work = actix_rt::spawn(async move {
            match handle_once(&visitor, &request, &values, handle).await {
                Err(error) if matches!(error.code, Code::Unavailable | Code::RateLimited | Code::Internal) => {
                    Ok(resubmit_page(&request, &values, Some(&visitor), &error).await)
                }
                page => page,
            }
        });
        work.await.map_err(|_| Error::new(Code::Internal, "the server had an internal error"))?
    })
}

/// The response to a form that took effect, as it is stored for duplicates: a redirect or a page.
#[derive(Serialize, Deserialize)]
enum StoredResponse {
    GoTo(String),
    Show(String),
}

impl StoredResponse {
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
            Self::GoTo(path) => redirect(&path),
            Self::Show(page) => layout::respond(StatusCode::OK, PreEscaped(page)),
        }
    }
}

/// Runs `handle` unless this submission is a duplicate, which gets the response to the first one.
async fn handle_once(
    visitor: &Visitor,
    request: &HttpRequest,
    values: &Params,
    handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> PageResult,
) -> PageResult {
    if values.text("once").is_empty() {
        return handle(visitor, request, values).await;
    }
    let identity = json(&(&visitor.code, request.path(), Vec::from_iter(values.pairs())));
    let submission = match visitor.claim_submission(&identity).await? {
        Submitted::First(submission) => submission,
        Submitted::Duplicate(stored) => {
            let stored = stored.and_then(|stored| serde_json::from_slice::<StoredResponse>(&stored).ok());
            let done =
                || Error::new(Code::Conflict, "this form was already submitted, so it was not carried out again");
            return Ok(stored.ok_or_else(done)?.into_response());
        }
    };
    match handle(visitor, request, values).await {
        Ok(response) if response.status().as_u16() < 400 => {
            let stored = StoredResponse::of(response).await;
            // The response may be the only one that shows a secret, so it is returned even if it cannot be stored.
            _ = visitor.finish_submission(submission, Some(json(&stored).as_bytes())).await;
            Ok(stored.into_response())
        }
        refused => {
            _ = visitor.finish_submission(submission, None).await;
            refused
        }
    }
}

/// Renders the page for a form from another account. The input is dropped, because it may hold that account's
/// credentials.
fn account_changed_page(visitor: &Visitor) -> HttpResponse {
    let content = html! {
        p role="alert" { "This form is from an earlier sign-in to another account, so nothing was done. This browser is now signed in as " strong { (visitor.caller.name) } "." }
        a.button.primary href="/" { "Continue with that account" }
    };
    layout::bare(&visitor.branding, StatusCode::FORBIDDEN, "The account has changed", content)
}

/// Renders a page that keeps the user's input and offers to submit it again. It works without the database.
async fn resubmit_page(
    request: &HttpRequest,
    values: &Params,
    visitor: Option<&Visitor>,
    error: &Error,
) -> HttpResponse {
    let (is_signed_out, branding) = (error.code == Code::Unauthorized, error_branding(request, error).await);
    let typed =
        Vec::from_iter(values.pairs().filter(|(name, value)| !HIDDEN_FIELDS.contains(name) && !value.is_empty()));
    let content = html! {
        @if is_signed_out {
            p.notice.bad role="alert" { "Your sign-in has ended, so nothing was done." }
            @if branding.is_customer() { (sign_in_help(&branding, true)) }
            @else { p { a href="/sign-in" target="_blank" { "Sign in again in a new tab" } ", or open a new sign-in link. Then come back here." } }
        } @else {
            p.notice.bad role="alert" { (sentence(&branding.reader.words(&error.message))) }
        }
        form.fields method="post" action=(request.path()) {
            (visitor.map_or_else(|| hidden_fields(values.text("csrf"), values.text("account")), Visitor::hidden_fields))
            @for (name, value) in values.pairs().filter(|(name, _)| !matches!(*name, "csrf" | "account" | "once")) {
                input type="hidden" name=(name) value=(value);
            }
            @if !typed.is_empty() {
                p { "What you entered is kept on this page:" }
                dl.facts { @for (name, value) in typed { dt { (capital(&branding.reader.words(name))) } dd { (value) } } }
            }
            .buttons { button.primary { "Send it again" } a.button href="/" { "Cancel" } }
        }
    };
    let status = if is_signed_out { StatusCode::FORBIDDEN } else { error.status_code() };
    layout::bare(&branding, status, "That did not go through", content)
}
