//! `/healthz`, `/livez` and `/metrics`. They need no token, so the first two never name a subscription.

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
    /// Whether nothing is sent, because the database may be a copy. Left out when false.
    #[serde(rename = "held", skip_serializing_if = "std::ops::Not::not")]
    has_copy_hold: bool,
    version: &'static str,
}

pub fn health_routes(app: &mut web::ServiceConfig) {
    let get_or_head = || web::route().guard(guard::Any(guard::Get()).or(guard::Head()));
    app.route("/healthz", get_or_head().to(health)).route("/livez", get_or_head().to(liveness));
}

fn health_response(status: Condition, problems: Vec<String>, has_copy_hold: bool) -> HttpResponse {
    let mut response =
        if status == Condition::Unavailable { HttpResponse::ServiceUnavailable() } else { HttpResponse::Ok() };
    response.json(Health { status, problems, has_copy_hold, version: env!("CARGO_PKG_VERSION") })
}

async fn health(state: web::Data<HttpState>) -> HttpResponse {
    let problems = state.service.system.problems();
    health_response(
        Condition::of(&problems),
        problems.iter().map(ToString::to_string).collect(),
        problems.contains(&Problem::CopyHold),
    )
}

async fn liveness(state: web::Data<HttpState>) -> HttpResponse {
    if state.service.system.supervisor_answers().await {
        health_response(Condition::Ok, Vec::new(), false)
    } else {
        health_response(Condition::Unavailable, vec!["the supervisor does not answer".into()], false)
    }
}

pub async fn metrics(state: web::Data<HttpState>) -> Result<HttpResponse> {
    // Yielding between chunks lets this thread answer health probes during a long scrape.
    let chunks = stream::iter(state.scraper.scrape().await?)
        .then(|chunk| yield_now().map(|()| Ok::<_, Infallible>(chunk.into())));
    Ok(HttpResponse::Ok().content_type(prometheus::TEXT_FORMAT).streaming(chunks))
}
