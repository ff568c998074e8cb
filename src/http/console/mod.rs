//! The web console: server-rendered pages over the same operations as the API. maud escapes every value, and the
//! content security policy allows no script except `console.js`.

mod errors;
mod forms;
mod pages;
mod params;
mod ui;
mod visitor;

use actix_web::HttpResponse;
use actix_web::http::header;
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::web::{self, get};

use self::forms::submit::form;
use self::forms::{confirm, replay, resend, subscription_form};
use self::ui::branding;
use self::ui::layout::PageResult;
use crate::config::portal::{Logo, PortalSettings};
use crate::service::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'; img-src 'self'";

pub fn routes(app: &mut web::ServiceConfig, portal: &PortalSettings) {
    let policy = match &portal.logo {
        Some(Logo::Elsewhere(url)) => format!("{POLICY} {}", url.origin()),
        _ => POLICY.into(),
    };
    let asset = |kind: &'static str, text: &'static str| {
        get().to(move || async move { HttpResponse::Ok().content_type(kind).body(text) })
    };
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, policy))
        .add((header::REFERRER_POLICY, "same-origin"));
    app.service(
        web::scope("")
            .wrap(from_fn(errors::show_as_page))
            .wrap(headers)
            .configure(pages::routes)
            .route("/assets/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
            .route("/assets/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route("/assets/logo", get().to(branding::logo))
            .route("/new-subscription", get().to(subscription_form::show_new))
            .route("/new-subscription", form(subscription_form::create))
            .route("/subscriptions/{id}/edit", get().to(subscription_form::show_edit))
            .route("/subscriptions/{id}/edit", form(subscription_form::edit))
            .route("/subscriptions/{id}/replay", get().to(replay::show))
            .route("/subscriptions/{id}/replay", form(replay::begin))
            .route("/subscriptions/{id}/resend", get().to(resend::show))
            .route("/subscriptions/{id}/resend", form(resend::begin))
            .route("/subscriptions/{id}/{action}", get().to(confirm::show))
            .route("/subscriptions/{id}/{action}", form(confirm::submit))
            .default_service(web::to(async || PageResult::Err(Error::not_found("page")))),
    );
}
