//! The API's routes for the catalogue of actions, portal links and a repository's settings.

use actix_web::{HttpRequest, HttpResponse, web};

use super::request::{body, query};
use crate::http::input::path_param;
use crate::http::state::HttpState;
use crate::model::catalogue::ActionFields;
use crate::model::names::{Action, Repository};
use crate::model::token::Permission;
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
    Ok(web::Json(session.action(&path_param(&request, "name")?).await?.into()))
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
    let fields = body(&session, Permission::Administer, &request, payload).await?;
    session.put_action(path_param(&request, "name")?, fields).await.map(web::Json)
}

/// Take an action out of the catalogue. Its events are still published and delivered.
#[utoipa::path(
    delete, path = "/actions/{name}", params(("name" = Action, Path)),
    responses((status = 204, description = "Removed."))
)]
pub async fn delete_action(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.remove_action(&path_param(&request, "name")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Create a link that signs a customer in to this repository's portal.
#[utoipa::path(
    post, path = "/repositories/{repository}/portal", params(("repository" = Repository, Path)), request_body = PortalFields,
    responses((status = 201, description = "Redirect the customer to it.", body = PortalLink))
)]
pub async fn open_portal(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let fields = body(&session, Permission::Administer, &request, payload).await?;
    let origin = HttpState::origin(&request);
    Ok(HttpResponse::Created().json(session.open_portal(path_param(&request, "repository")?, fields, &origin).await?))
}

/// End all links and sign-ins that were made for this repository's portal.
#[utoipa::path(
    delete, path = "/repositories/{repository}/portal", params(("repository" = Repository, Path)),
    responses((status = 204, description = "No worker accepts them any more."))
)]
pub async fn close_portal(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.close_portal(&path_param(&request, "repository")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Read a repository's settings.
#[utoipa::path(
    get, path = "/repositories/{repository}", params(("repository" = Repository, Path)),
    responses((status = 200, description = "The settings, which are empty if none were set.", body = RepositorySettingsView))
)]
pub async fn get_repository(session: Session, request: HttpRequest) -> Result<web::Json<RepositorySettingsView>> {
    session.repository_settings(path_param(&request, "repository")?).await.map(web::Json)
}

/// Set the addresses that are notified by mail, and the URL that leads back to your product.
#[utoipa::path(
    put, path = "/repositories/{repository}", params(("repository" = Repository, Path)), request_body = RepositoryFields,
    responses((status = 200, description = "The settings.", body = RepositorySettingsView))
)]
pub async fn set_repository(
    session: Session,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<web::Json<RepositorySettingsView>> {
    let fields = body(&session, Permission::Administer, &request, payload).await?;
    session.set_repository(path_param(&request, "repository")?, fields).await.map(web::Json)
}
