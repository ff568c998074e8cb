use actix_web::{HttpRequest, HttpResponse, web};

use super::request::{body, query};
use crate::http::input::segment;
use crate::http::state::HttpState;
use crate::model::catalogue::ActionFields;
use crate::model::names::{Action, Repository};
use crate::model::token::Right;
use crate::service::types::{
    ActionPage, ActionView, List, PortalFields, PortalLink, RepositoryFields, RepositorySettingsView,
};
use crate::service::{Result, Session};

/// List the catalogue of actions.
#[utoipa::path(
    get, path = "/actions", params(ActionPage),
    responses((status = 200, description = "By name. A page ends near 4 MiB.", body = List<ActionView>))
)]
pub async fn list_actions(session: Session, request: HttpRequest) -> Result<web::Json<List<ActionView>>> {
    session.actions(query(&request)?).await.map(web::Json)
}

/// Read an action of the catalogue.
#[utoipa::path(
    get, path = "/actions/{name}", params(("name" = Action, Path)),
    responses((status = 200, description = "The action.", body = ActionView))
)]
pub async fn get_action(session: Session, request: HttpRequest) -> Result<web::Json<ActionView>> {
    Ok(web::Json(session.action(&segment(&request, "name")?).await?.into()))
}

/// Add an action to the catalogue, or replace it.
#[utoipa::path(
    put, path = "/actions/{name}", params(("name" = Action, Path)), request_body = ActionFields,
    responses((status = 200, description = "The action.", body = ActionView))
)]
pub async fn put_action(
    session: Session,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<web::Json<ActionView>> {
    let fields = body(&session, Right::Administer, &request, payload).await?;
    session.put_action(segment(&request, "name")?, fields).await.map(web::Json)
}

/// Take an action out of the catalogue. Its events are still published and delivered.
#[utoipa::path(
    delete, path = "/actions/{name}", params(("name" = Action, Path)),
    responses((status = 204, description = "Removed."))
)]
pub async fn delete_action(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.remove_action(&segment(&request, "name")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Make a link that lets a customer into the portal of this repository.
#[utoipa::path(
    post, path = "/repositories/{repository}/portal", params(("repository" = Repository, Path)), request_body = PortalFields,
    responses((status = 201, description = "Redirect the customer to it.", body = PortalLink))
)]
pub async fn open_portal(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let (fields, origin) = (body(&session, Right::Administer, &request, payload).await?, HttpState::origin(&request));
    Ok(HttpResponse::Created().json(session.open_portal(segment(&request, "repository")?, fields, &origin).await?))
}

/// End all links and sign-ins that were made for this repository's portal.
#[utoipa::path(
    delete, path = "/repositories/{repository}/portal", params(("repository" = Repository, Path)),
    responses((status = 204, description = "No worker takes them any more."))
)]
pub async fn close_portal(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.close_portal(&segment(&request, "repository")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Read a repository's settings.
#[utoipa::path(
    get, path = "/repositories/{repository}", params(("repository" = Repository, Path)),
    responses((status = 200, description = "Empty ones, if none were set.", body = RepositorySettingsView))
)]
pub async fn get_repository(session: Session, request: HttpRequest) -> Result<web::Json<RepositorySettingsView>> {
    session.repository_settings(segment(&request, "repository")?).await.map(web::Json)
}

/// Set who is told by mail, and the way back to your product.
#[utoipa::path(
    put, path = "/repositories/{repository}", params(("repository" = Repository, Path)), request_body = RepositoryFields,
    responses((status = 200, description = "The settings.", body = RepositorySettingsView))
)]
pub async fn set_repository(
    session: Session,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<web::Json<RepositorySettingsView>> {
    let fields = body(&session, Right::Administer, &request, payload).await?;
    session.set_repository(segment(&request, "repository")?, fields).await.map(web::Json)
}
