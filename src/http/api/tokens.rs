use actix_web::{HttpRequest, HttpResponse, web};

use crate::http::error::Result;
use crate::http::input::{Params, origin};
use crate::http::ops::Session;
use crate::http::wire::{List, NewToken, TokenFields, TokenView};

/// List tokens.
#[utoipa::path(
    get, path = "/tokens",
    params(("after" = Option<String>, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000)),
    responses((status = 200, description = "By id.", body = List<TokenView>))
)]
pub async fn list_tokens(session: Session, query: Params) -> Result<web::Json<List<TokenView>>> {
    session.tokens(query.text("after"), query.limit()?).await.map(web::Json)
}

/// Make a token.
#[utoipa::path(
    post, path = "/tokens", request_body = TokenFields,
    responses((status = 201, description = "The token, which is not shown again.", body = NewToken))
)]
pub async fn create_token(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let body = session.body(&request, payload).await?;
    Ok(HttpResponse::Created().json(session.create_token(&body.text()?, &origin(&request)).await?))
}

/// Revoke a token, and end its sign-ins.
#[utoipa::path(
    delete, path = "/tokens/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "No worker takes it any more."))
)]
pub async fn revoke_token(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.revoke_token(request.match_info().query("id")).await?;
    Ok(HttpResponse::NoContent().finish())
}
