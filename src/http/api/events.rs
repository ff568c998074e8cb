use actix_web::{HttpRequest, HttpResponse, web};

use crate::http::error::Result;
use crate::http::input::{Params, segment};
use crate::http::ops::Session;
use crate::http::wire::{Changes, List, NewEvents, Receipts, RepositoryView};
use crate::model::names::{Repository, Sequence};

/// Publish one event, or a list of them.
#[utoipa::path(
    post, path = "/repositories/{repository}/events", params(("repository" = Repository, Path)), request_body = NewEvents,
    responses(
        (status = 201, description = "It is on disk.", body = Receipts),
        (status = 200, description = "Its idempotency key was used before: the first answer.", body = Receipts),
    )
)]
pub async fn publish(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let (receipts, is_repeat) = session.publish(segment(&request, "repository")?, &request, payload).await?;
    Ok(if is_repeat { HttpResponse::Ok() } else { HttpResponse::Created() }.json(receipts))
}

/// Read a feed. A page ends near 4 MiB.
#[utoipa::path(
    get, path = "/repositories/{repository}/changes",
    params(
        ("repository" = Repository, Path), ("after" = Option<Sequence>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000),
    ),
    responses((status = 200, description = "The events after `after`.", body = Changes))
)]
pub async fn list_changes(session: Session, request: HttpRequest, query: Params) -> Result<web::Json<Changes>> {
    let after = query.get("after")?.unwrap_or_default();
    session.changes(&segment(&request, "repository")?, after, query.limit()?).await.map(web::Json)
}

/// List repositories.
#[utoipa::path(
    get, path = "/repositories",
    params(("after" = Option<Repository>, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000)),
    responses((status = 200, description = "By name.", body = List<RepositoryView>))
)]
pub async fn list_repositories(session: Session, query: Params) -> Result<web::Json<List<RepositoryView>>> {
    session.repositories(query.get("after")?, query.limit()?).await.map(web::Json)
}

/// Erase a repository's events, subscriptions, attempts and tokens. Its head stays.
#[utoipa::path(
    delete, path = "/repositories/{repository}", params(("repository" = Repository, Path)),
    responses((status = 204, description = "Erased."))
)]
pub async fn erase_repository(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.erase(&segment(&request, "repository")?).await?;
    Ok(HttpResponse::NoContent().finish())
}
