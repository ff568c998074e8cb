//! The API's routes for sending events again.

use actix_web::{HttpRequest, HttpResponse, web};

use super::request::{body, query};
use crate::http::input::subscription_id;
use crate::model::input::Invalid;
use crate::model::names::SubscriptionId;
use crate::model::token::Permission;
use crate::service::types::{AttemptView, ResendCount, ResendFields, ResendQuery, ResendView};
use crate::service::{Result, Session};

/// Send one event again, or all those since some time, in order and in turn with live events.
#[utoipa::path(
    post, path = "/subscriptions/{id}/resend", params(("id" = SubscriptionId, Path)), request_body = ResendFields,
    responses(
        (status = 200, description = "For `sequence`: the attempt, which may have failed.", body = AttemptView),
        (status = 202, description = "For `since`: the resend has started.", body = ResendView),
    )
)]
pub async fn resend(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let fields = body(&session, Permission::Manage, &request, payload).await?;
    let id = subscription_id(&request)?;
    match fields {
        ResendFields {
            sequence: Some(sequence),
            since: None,
            until: None,
            key: None,
            action: None,
            selection: None,
        } => Ok(HttpResponse::Ok().json(session.resend(&id, sequence).await?)),
        ResendFields { sequence: None, since: Some(since), until, key, action, selection } => {
            Ok(HttpResponse::Accepted()
                .json(session.begin_resend(&id, ResendQuery { since, until, key, action }, selection).await?))
        }
        ResendFields { sequence: Some(_), .. } => {
            Err(Invalid::new("sequence", "cannot be combined with other fields").into())
        }
        ResendFields { sequence: None, .. } => Err(Invalid::new("sequence", "or since is required").into()),
    }
}

/// Show the progress of the latest resend of many events.
#[utoipa::path(
    get, path = "/subscriptions/{id}/resend", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The one that is running, or else the last.", body = ResendView))
)]
pub async fn get_resend(session: Session, request: HttpRequest) -> Result<web::Json<ResendView>> {
    session.last_resend(&subscription_id(&request)?).await.map(web::Json)
}

/// Cancel the running resend. A request that is already in flight is completed.
#[utoipa::path(
    delete, path = "/subscriptions/{id}/resend", params(("id" = SubscriptionId, Path)),
    responses((status = 200, description = "The resend, which has ended.", body = ResendView))
)]
pub async fn cancel_resend(session: Session, request: HttpRequest) -> Result<web::Json<ResendView>> {
    session.cancel_resend(&subscription_id(&request)?, None).await.map(web::Json)
}

/// Count the events that a resend would send. Nothing is sent.
#[utoipa::path(
    get, path = "/subscriptions/{id}/resend/count", params(("id" = SubscriptionId, Path), ResendQuery),
    responses((status = 200, description = "The number of events.", body = ResendCount))
)]
pub async fn count_resend(session: Session, request: HttpRequest) -> Result<web::Json<ResendCount>> {
    session.require(Permission::Manage)?;
    session.count_resend(&subscription_id(&request)?, query(&request)?).await.map(web::Json)
}
