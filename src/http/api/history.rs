use actix_web::{HttpRequest, HttpResponse, web};

use crate::http::error::Result;
use crate::http::input::{Params, segment, subscription_id};
use crate::http::ops::Session;
use crate::http::wire::{AttemptView, Change, List, StuckView, Verdict};
use crate::model::names::{Sequence, SubscriptionId};

/// Send a signed `webhook.test`, whatever the filters and the state.
#[utoipa::path(
    post, path = "/subscriptions/{id}/test", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The attempt, which may have failed.", body = AttemptView))
)]
pub async fn test(session: Session, request: HttpRequest) -> Result<web::Json<AttemptView>> {
    session.send(&subscription_id(&request)?, None).await.map(web::Json)
}

/// List attempts.
#[utoipa::path(
    get, path = "/subscriptions/{id}/attempts",
    params(
        ("id" = SubscriptionId, Path), ("outcome" = Option<Verdict>, Query), ("after" = Option<i64>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
    ),
    responses((status = 200, description = "Newest first.", body = List<AttemptView>))
)]
pub async fn list_attempts(
    session: Session,
    request: HttpRequest,
    query: Params,
) -> Result<web::Json<List<AttemptView>>> {
    let id = subscription_id(&request)?;
    session.attempts(&id, query.get("outcome")?, query.get("after")?, query.limit()?).await.map(web::Json)
}

/// List the events that have failed and wait for a retry.
#[utoipa::path(
    get, path = "/subscriptions/{id}/stuck",
    params(
        ("id" = SubscriptionId, Path), ("after" = Option<Sequence>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
    ),
    responses((status = 200, description = "Oldest first.", body = List<StuckView>))
)]
pub async fn list_stuck(session: Session, request: HttpRequest, query: Params) -> Result<web::Json<List<StuckView>>> {
    let after = query.get("after")?.unwrap_or_default();
    session.stuck(&subscription_id(&request)?, after, query.limit()?).await.map(web::Json)
}

/// List parked events.
#[utoipa::path(
    get, path = "/subscriptions/{id}/parked",
    params(
        ("id" = SubscriptionId, Path), ("after" = Option<Sequence>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
    ),
    responses((status = 200, description = "Oldest first.", body = List<Change>))
)]
pub async fn list_parked(session: Session, request: HttpRequest, query: Params) -> Result<web::Json<List<Change>>> {
    let after = query.get("after")?.unwrap_or_default();
    session.parked(&subscription_id(&request)?, after, query.limit()?).await.map(web::Json)
}

/// Send a parked event again. A success unparks it.
#[utoipa::path(
    post, path = "/subscriptions/{id}/parked/{sequence}/retry",
    params(("id" = SubscriptionId, Path), ("sequence" = Sequence, Path)),
    responses((status = 200, description = "The attempt, which may have failed.", body = AttemptView))
)]
pub async fn retry_parked(session: Session, request: HttpRequest) -> Result<web::Json<AttemptView>> {
    session.send(&subscription_id(&request)?, Some(segment(&request, "sequence")?)).await.map(web::Json)
}

/// Send all parked events again, oldest first, in turn with live events. Each is tried once.
#[utoipa::path(
    post, path = "/subscriptions/{id}/parked/retry", params(("id" = SubscriptionId, Path)),
    responses((status = 202, description = "Begun."))
)]
pub async fn retry_all_parked(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.retry_all_parked(&subscription_id(&request)?).await?;
    Ok(HttpResponse::Accepted().finish())
}

/// Give up a parked event.
#[utoipa::path(
    delete, path = "/subscriptions/{id}/parked/{sequence}",
    params(("id" = SubscriptionId, Path), ("sequence" = Sequence, Path)),
    responses((status = 204, description = "Discarded."))
)]
pub async fn discard_parked(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.discard_parked(&subscription_id(&request)?, segment(&request, "sequence")?).await?;
    Ok(HttpResponse::NoContent().finish())
}
