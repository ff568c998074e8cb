//! The web console: pages rendered here, over the same operations as the API. maud escapes every
//! value, and the content security policy runs no script but our one file.

mod actions;
mod deliveries;
mod feeds;
mod form;
mod layout;
mod overview;
mod parts;
mod plot;
mod sign_in;
mod stuck;
mod subscription;
mod tokens;
mod visitor;

use actix_web::http::{StatusCode, header};
use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, get, post};
use actix_web::{HttpResponse, ResponseError};
use maud::html;

use super::error::{ApiError, Code};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes(app: &mut web::ServiceConfig) {
    let asset = |kind: &'static str, text: &'static str| {
        get().to(move || async move { HttpResponse::Ok().content_type(kind).body(text) })
    };
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, POLICY))
        .add((header::REFERRER_POLICY, "same-origin"));
    app.service(
        web::scope("")
            .wrap(headers)
            .route("/", get().to(overview::show))
            .route("/assets/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
            .route("/assets/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route("/sign-in", get().to(sign_in::show))
            .route("/sign-in", post().to(sign_in::submit))
            .route("/sign-out", post().to(sign_in::sign_out))
            .route("/new-subscription", get().to(form::show_new))
            .route("/new-subscription", post().to(form::create))
            .route("/subscriptions/{id}", get().to(subscription::show))
            .route("/subscriptions/{id}/edit", get().to(form::show_edit))
            .route("/subscriptions/{id}/edit", post().to(form::edit))
            .route("/subscriptions/{id}/{action}", get().to(actions::ask))
            .route("/subscriptions/{id}/{action}", post().to(actions::perform))
            .route("/feeds", get().to(feeds::list))
            .route("/feeds/{repository}", get().to(feeds::show))
            .route("/feeds/{repository}/actions", get().to(form::seen_actions))
            .route("/tokens", get().to(tokens::list))
            .route("/tokens", post().to(tokens::create))
            .route("/tokens/{id}/revoke", get().to(tokens::ask_to_revoke))
            .route("/tokens/{id}/revoke", post().to(tokens::revoke))
            .default_service(web::to(async || Page::Err(ApiError::not_found("page").into()))),
    );
}

type Page = Result<HttpResponse, Refusal>;

/// An error as a page.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Refusal(#[from] ApiError);

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        self.0.status_code()
    }

    fn error_response(&self) -> HttpResponse {
        let title = match self.0.code {
            Code::Unauthorized => return go_to("/sign-in"),
            Code::NotFound => "Not found",
            Code::Forbidden => "Not allowed",
            Code::Unavailable | Code::RateLimited => "Try again in a moment",
            _ => "That did not work",
        };
        let content = html! { p { (parts::sentence(&self.0.message)) } a.button href="/" { "Back to the overview" } };
        layout::bare(self.status_code(), title, content)
    }
}

fn go_to(path: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((header::LOCATION, path)).finish()
}
