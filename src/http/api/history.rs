//! The API's routes for tests, attempts, stuck and parked events, and disk usage.

use actix_web::{HttpRequest, HttpResponse, web};

use super::request::query;
use crate::http::input::{path_param, subscription_id};
use crate::model::names::{Sequence, SubscriptionId};
use crate::service::types::{AttemptQuery, AttemptView, Change, List, SequencePage, StorageView, StuckView};
use crate::service::{Result, Session};

/// Send a signed `webhook.test`, whatever the filters and the state.
#[utoipa::path(
    post, path = "/subscriptions/{id}/test", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The attempt, which may have failed.", body = AttemptView))
)]
pub async fn test(session: Session, request: HttpRequest) -> Result<web::Json<AttemptView>> {
    session.test(&subscription_id(&request)?).await.map(web::Json)
}

/// List attempts.
#[utoipa::path(
    get, path = "/subscriptions/{id}/attempts", params(("id" = SubscriptionId, Path), AttemptQuery),
    responses((status = 200, description = "Newest first.", body = List<AttemptView>))
)]
pub async fn list_attempts(session: Session, request: HttpRequest) -> Result<web::Json<List<AttemptView>>> {
    session.attempts(&subscription_id(&request)?, &query(&request)?).await.map(web::Json)
}

/// List the events that have failed and wait for a retry.
#[utoipa::path(
    get, path = "/subscriptions/{id}/stuck", params(("id" = SubscriptionId, Path), SequencePage),
    responses((status = 200, description = "Oldest first.", body = List<StuckView>))
)]
pub async fn list_stuck(session: Session, request: HttpRequest) -> Result<web::Json<List<StuckView>>> {
    session.stuck(&subscription_id(&request)?, query(&request)?).await.map(web::Json)
}

/// List parked events.
#[utoipa::path(
    get, path = "/subscriptions/{id}/parked", params(("id" = SubscriptionId, Path), SequencePage),
    responses((status = 200, description = "Oldest first.", body = List<Change>))
)]
pub async fn list_parked(session: Session, request: HttpRequest) -> Result<web::Json<List<Change>>> {
    session.parked(&subscription_id(&request)?, query(&request)?).await.map(web::Json)
}

/// Send a parked event again. A success unparks it.
#[utoipa::path(
    post, path = "/subscriptions/{id}/parked/{sequence}/retry",
    params(("id" = SubscriptionId, Path), ("sequence" = Sequence, Path)),
    responses((status = 200, description = "The attempt, which may have failed.", body = AttemptView))
)]
pub async fn retry_parked(session: Session, request: HttpRequest) -> Result<web::Json<AttemptView>> {
    session.retry_parked(&subscription_id(&request)?, path_param(&request, "sequence")?).await.map(web::Json)
}

/// Send all parked events again, oldest first, in turn with live events. Each is tried once.
#[utoipa::path(
    post, path = "/subscriptions/{id}/parked/retry", params(("id" = SubscriptionId, Path)),
    responses((status = 202, description = "Started."))
)]
pub async fn retry_all_parked(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.retry_all_parked(&subscription_id(&request)?).await?;
    Ok(HttpResponse::Accepted().finish())
}

/// Discard a parked event.
#[utoipa::path(
    delete, path = "/subscriptions/{id}/parked/{sequence}",
    params(("id" = SubscriptionId, Path), ("sequence" = Sequence, Path)),
    responses((status = 204, description = "Discarded."))
)]
pub async fn discard_parked(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.discard_parked(&subscription_id(&request)?, path_param(&request, "sequence")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Show the disk usage of events and history, and which subscriptions hold retention back.
#[utoipa::path(get, path = "/storage", responses((status = 200, description = "For the whole database.", body = StorageView)))]
pub async fn get_storage(session: Session) -> Result<web::Json<StorageView>> {
    session.storage().await.map(web::Json)
}
