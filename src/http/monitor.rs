//! `/healthz`, `/livez` and `/metrics`. They need no token, so the first two name no subscription.

use std::convert::Infallible;

use actix_web::{HttpResponse, guard, web};
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tokio::task::yield_now;

use super::state::HttpState;
use crate::actors::health::{Condition, Problem};
use crate::service::Result;

#[derive(Serialize)]
struct Health {
    status: Condition,
    problems: Vec<String>,
    /// Shown only while it is true.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    held: bool,
    version: &'static str,
}

pub fn health_routes(app: &mut web::ServiceConfig) {
    let get_or_head = || web::route().guard(guard::Any(guard::Get()).or(guard::Head()));
    app.route("/healthz", get_or_head().to(health)).route("/livez", get_or_head().to(life));
}

fn answer(status: Condition, problems: Vec<String>, held: bool) -> HttpResponse {
    let mut response =
        if status == Condition::Unavailable { HttpResponse::ServiceUnavailable() } else { HttpResponse::Ok() };
    response.json(Health { status, problems, held, version: env!("CARGO_PKG_VERSION") })
}

async fn health(state: web::Data<HttpState>) -> HttpResponse {
    let problems = state.service.system.problems();
    answer(
        Condition::of(&problems),
        problems.iter().map(ToString::to_string).collect(),
        problems.contains(&Problem::Held),
    )
}

async fn life(state: web::Data<HttpState>) -> HttpResponse {
    match state.service.system.supervisor_answers().await {
        true => answer(Condition::Ok, Vec::new(), false),
        false => answer(Condition::Unavailable, vec!["the supervisor does not answer".into()], false),
    }
}

pub async fn metrics(state: web::Data<HttpState>) -> Result<HttpResponse> {
    // Between two pieces the thread answers probes.
    let pieces = stream::iter(state.scraper.scrape().await?)
        .then(|piece| yield_now().map(|()| Ok::<_, Infallible>(piece.into())));
    Ok(HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).streaming(pieces))
}
