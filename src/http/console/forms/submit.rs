//! The handling that all posted forms share. A form must come from our own page, takes effect only once, and is refused
//! if it is out of date. If the sign-in has ended or the database is unavailable, it is kept so that it can be sent again.

use actix_web::body::to_bytes;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, ResponseError, Route, web};
use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};

use super::resubmit;
use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, redirect};
use crate::http::console::ui::parts::sentence;
use crate::http::console::visitor::{Visitor, refuse_other_sites};
use crate::http::input::{read_body, subscription_id};
use crate::service::types::json;
use crate::service::{Code, Error, REVISION_FIELD, Submitted};

/// Returns the POST route for a form that `handle` carries out.
pub fn form(handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> PageResult + Copy + 'static) -> Route {
    web::post().to(move |request: HttpRequest, payload: web::Payload| async move {
        refuse_other_sites(&request)?;
        let found = Visitor::find(&request).await;
        let mut values = Params::parse(&read_body(found.as_deref().ok(), &request, payload).await?.text()?)?;
        let visitor = match found {
            Ok(visitor) => visitor,
            Err(error) => return Ok(resubmit::page(&request, &values, None, &error).await),
        };
        if !visitor.has_csrf_token(&values) {
            if visitor.account() != values.text("account") {
                return Ok(account_changed_page(&visitor));
            }
            let error = Error::new(Code::Forbidden, "this form is from an earlier sign-in, so nothing was done");
            return Ok(resubmit::page(&request, &values, Some(&visitor), &error).await);
        }
        resubmit::unseal_secrets(&visitor, &request, &mut values)?;
        visitor.bind_to_revisions(values.all(REVISION_FIELD));
        // A double click aborts the first request. The work is spawned so that it still finishes and stores its
        // response.
        let work = actix_rt::spawn(async move {
            match handle_unless_duplicate(&visitor, &request, &values, handle).await {
                Err(error) if error.is_out_of_date() => Ok(out_of_date_page(&visitor, &request, &error)),
                Err(error) if matches!(error.code, Code::Unavailable | Code::RateLimited | Code::Internal) => {
                    Ok(resubmit::page(&request, &values, Some(&visitor), &error).await)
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
async fn handle_unless_duplicate(
    visitor: &Visitor,
    request: &HttpRequest,
    values: &Params,
    handle: impl AsyncFn(&Visitor, &HttpRequest, &Params) -> PageResult,
) -> PageResult {
    if values.text("once").is_empty() {
        return handle(visitor, request, values).await;
    }
    let identity = json(&(&visitor.browser_key, request.path(), Vec::from_iter(values.pairs())));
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

/// Renders the page for a form that is out of date. It has no button to go ahead, since the user must look first.
fn out_of_date_page(visitor: &Visitor, request: &HttpRequest, error: &Error) -> HttpResponse {
    let subject = subscription_id(request).map_or("/".into(), |id| format!("/subscriptions/{id}"));
    let content = html! {
        p role="alert" { (sentence(error.message_for(visitor.branding.reader))) }
        a.button.primary href=(subject) { "See it as it is now" }
    };
    layout::bare(&visitor.branding, error.status_code(), "That page was out of date", content)
}
