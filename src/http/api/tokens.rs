//! The API's routes for tokens.

use actix_web::{HttpRequest, HttpResponse, web};

use super::request::{body, query};
use crate::http::state::HttpState;
use crate::model::token::{Permission, TokenFields};
use crate::service::types::{List, NewToken, TokenQuery, TokenView};
use crate::service::{Result, Session};

/// List the tokens that are still valid.
#[utoipa::path(
    get, path = "/tokens", params(TokenQuery),
    responses((status = 200, description = "Newest first.", body = List<TokenView>))
)]
pub async fn list_tokens(session: Session, request: HttpRequest) -> Result<web::Json<List<TokenView>>> {
    session.tokens(query(&request)?).await.map(web::Json)
}

/// Create a token.
#[utoipa::path(
    post, path = "/tokens", request_body = TokenFields,
    responses((status = 201, description = "The token, which is not shown again.", body = NewToken))
)]
pub async fn create_token(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let fields = body(&session, Permission::Administer, &request, payload).await?;
    Ok(HttpResponse::Created().json(session.create_token(fields, &HttpState::origin(&request)).await?))
}

/// Revoke a token, and end its sign-ins and the portal links that it made.
#[utoipa::path(
    delete, path = "/tokens/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "No worker accepts it any more."))
)]
pub async fn revoke_token(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.revoke_token(request.match_info().query("id")).await?;
    Ok(HttpResponse::NoContent().finish())
}
