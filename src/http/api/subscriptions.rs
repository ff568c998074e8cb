//! The API's routes for managing and controlling subscriptions.

use actix_web::{HttpRequest, HttpResponse, web};

use super::request::{body, query};
use crate::http::input::subscription_id;
use crate::model::names::SubscriptionId;
use crate::model::subscription::{RotationFields, SubscriptionFields};
use crate::model::token::Permission;
use crate::service::types::{
    List, NewSecret, ReplayCount, ReplayFields, Skip, SubscriptionQuery, SubscriptionView, Summary, SummaryQuery,
};
use crate::service::{Result, Session};

type View = Result<web::Json<SubscriptionView>>;

/// List subscriptions.
#[utoipa::path(
    get, path = "/subscriptions", params(SubscriptionQuery),
    responses((status = 200, description = "By id.", body = List<SubscriptionView>))
)]
pub async fn list_subscriptions(session: Session, request: HttpRequest) -> Result<web::Json<List<SubscriptionView>>> {
    session.subscriptions(query(&request)?).await.map(web::Json)
}

/// Count the subscriptions in each state, and list those that need attention.
#[utoipa::path(
    get, path = "/summary", params(SummaryQuery),
    responses((status = 200, description = "Of all that the token can see, or of one repository.", body = Summary))
)]
pub async fn get_summary(session: Session, request: HttpRequest) -> Result<web::Json<Summary>> {
    session.summary(query(&request)?).await.map(web::Json)
}

/// Create a subscription. It gets the events that are published from now on.
#[utoipa::path(
    post, path = "/subscriptions", request_body = SubscriptionFields,
    responses((status = 201, description = "With its secret, which is not shown again.", body = SubscriptionView))
)]
pub async fn create_subscription(
    session: Session,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse> {
    let fields = body(&session, Permission::Manage, &request, payload).await?;
    Ok(HttpResponse::Created().json(session.create(fields).await?))
}

/// Read a subscription.
#[utoipa::path(
    get, path = "/subscriptions/{id}", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn get_subscription(session: Session, request: HttpRequest) -> View {
    session.subscription(&subscription_id(&request)?).await.map(web::Json)
}

/// Edit a subscription. It keeps its cursor. Changing the request, the receiver or the policy ends any retry wait.
#[utoipa::path(
    patch, path = "/subscriptions/{id}", params(("id" = SubscriptionId, Path)), request_body = SubscriptionFields,
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn edit_subscription(session: Session, request: HttpRequest, payload: web::Payload) -> View {
    let fields = body(&session, Permission::Manage, &request, payload).await?;
    session.edit(&subscription_id(&request)?, fields).await.map(web::Json)
}

/// Delete a subscription, with its cursor, attempts and parked events.
#[utoipa::path(
    delete, path = "/subscriptions/{id}", params(("id" = SubscriptionId, Path)),
    responses((status = 204, description = "Deleted."))
)]
pub async fn delete_subscription(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.delete(&subscription_id(&request)?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Stop sending, and keep the backlog.
#[utoipa::path(
    post, path = "/subscriptions/{id}/pause", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn pause(session: Session, request: HttpRequest) -> View {
    session.pause(&subscription_id(&request)?).await?;
    get_subscription(session, request).await
}

/// Resume a paused subscription, or re-enable a disabled one.
#[utoipa::path(
    post, path = "/subscriptions/{id}/resume", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn resume(session: Session, request: HttpRequest) -> View {
    session.resume(&subscription_id(&request)?).await?;
    get_subscription(session, request).await
}

/// Retry now, without waiting for the next scheduled attempt.
#[utoipa::path(
    post, path = "/subscriptions/{id}/retry", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn retry(session: Session, request: HttpRequest) -> View {
    session.retry_now(&subscription_id(&request)?).await?;
    get_subscription(session, request).await
}

/// Park a stuck event or, in the `feed` order, the next event to be sent, and continue with the one after it.
#[utoipa::path(
    post, path = "/subscriptions/{id}/skip", params(("id" = SubscriptionId, Path)), request_body = Skip,
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn skip(session: Session, request: HttpRequest, payload: web::Payload) -> View {
    let Skip { sequence } = body(&session, Permission::Manage, &request, payload).await?;
    session.skip(&subscription_id(&request)?, sequence).await?;
    get_subscription(session, request).await
}

/// Move the cursor back, to send events again with the same ids.
#[utoipa::path(
    post, path = "/subscriptions/{id}/replay", params(("id" = SubscriptionId, Path)), request_body = ReplayFields,
    responses((status = 200, description = "The subscription.", body = SubscriptionView))
)]
pub async fn replay(session: Session, request: HttpRequest, payload: web::Payload) -> View {
    let fields = body(&session, Permission::Manage, &request, payload).await?;
    session.replay(&subscription_id(&request)?, fields).await?;
    get_subscription(session, request).await
}

/// Say what a replay would do, and count the events that would then be sent. Nothing is changed.
#[utoipa::path(
    get, path = "/subscriptions/{id}/replay/count", params(("id" = SubscriptionId, Path), ReplayFields),
    responses((status = 200, description = "What the replay would do.", body = ReplayCount))
)]
pub async fn count_replay(session: Session, request: HttpRequest) -> Result<web::Json<ReplayCount>> {
    session.require(Permission::Manage)?;
    session.count_replay(&subscription_id(&request)?, query(&request)?).await.map(web::Json)
}

/// Replace the secret. Each old one signs too until its overlap ends, except in the {formats_without_overlap} format.
#[utoipa::path(
    post, path = "/subscriptions/{id}/rotate-secret", params(("id" = SubscriptionId, Path)),
    request_body = RotationFields,
    responses((status = 200, description = "The new secret, which is not shown again.", body = NewSecret))
)]
pub async fn rotate_secret(
    session: Session,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<web::Json<NewSecret>> {
    let fields = body(&session, Permission::Manage, &request, payload).await?;
    session.rotate(&subscription_id(&request)?, fields).await.map(web::Json)
}
