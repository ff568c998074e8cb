//! The API's routes for events, feeds and repositories.

use actix_web::http::header::HeaderValue;
use actix_web::{HttpRequest, HttpResponse, web};

use super::request::query;
use crate::http::input::{self, path_param};
use crate::model::event::{MAX_REQUEST_BYTES, Publication, RequestKey};
use crate::model::names::{Repository, Sequence};
use crate::service::types::{
    Change, Changes, DeliveryPage, ERASED_HEADER, ErasureQuery, EventDetails, EventQuery, List, NewEvents, Receipts,
    RepositoryPage, RepositoryView, SequencePage,
};
use crate::service::{Result, Session};

/// Publish one event, or a list of them.
#[utoipa::path(
    post, path = "/repositories/{repository}/events", request_body = NewEvents,
    params(
        ("repository" = Repository, Path),
        (
            "Idempotency-Key" = Option<String>, Header, nullable = false, max_length = 2000,
            description = "Publishes the whole request once. With another body it gives 409. Use it in place of \
                           `idempotencyKey`. It may be in quotes.",
        ),
    ),
    responses(
        (status = 201, description = "Published and stored durably.", body = Receipts),
        (status = 200, description = "A duplicate by its idempotency key: the original response.", body = Receipts),
    )
)]
pub async fn publish(session: Session, request: HttpRequest, payload: web::Payload) -> Result<HttpResponse> {
    let repository = path_param(&request, "repository")?;
    session.may_publish_to(&repository)?;
    let request_key = RequestKey::parse(request.headers().get_all(RequestKey::HEADER).map(HeaderValue::as_bytes))?;
    let mut body = input::read_limited(Some(&session), MAX_REQUEST_BYTES, &request, payload).await?;
    let mut publication = Publication::parse(&body.text()?)?;
    body.discard();
    if let Some(key) = request_key {
        publication.set_request_key(key)?;
    }
    let (receipts, is_duplicate) = session.publish(repository, publication).await?;
    Ok(if is_duplicate { HttpResponse::Ok() } else { HttpResponse::Created() }.json(receipts))
}

/// Find events. A search that must scan is bounded, so a page may be short or empty and still have a `next`.
#[utoipa::path(
    get, path = "/repositories/{repository}/events", params(("repository" = Repository, Path), EventQuery),
    responses((status = 200, description = "Newest first. A page ends near 4 MiB.", body = List<Change>))
)]
pub async fn find_events(session: Session, request: HttpRequest) -> Result<web::Json<List<Change>>> {
    session.find_events(&path_param(&request, "repository")?, &query(&request)?).await.map(web::Json)
}

/// Read an event, with what each subscription did with it.
#[utoipa::path(
    get, path = "/repositories/{repository}/events/{sequence}",
    params(("repository" = Repository, Path), ("sequence" = Sequence, Path), DeliveryPage),
    responses((status = 200, description = "The event and its deliveries.", body = EventDetails))
)]
pub async fn get_event(session: Session, request: HttpRequest) -> Result<web::Json<EventDetails>> {
    let repository = path_param(&request, "repository")?;
    let sequence = path_param(&request, "sequence")?;
    session.event_details(&repository, sequence, query(&request)?).await.map(web::Json)
}

/// Erase an event's content. Its sequence and its idempotency key stay taken.
#[utoipa::path(
    delete, path = "/repositories/{repository}/events/{sequence}",
    params(("repository" = Repository, Path), ("sequence" = Sequence, Path)),
    responses((status = 204, description = "Erased. No worker will start a request with it."))
)]
pub async fn erase_event(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    session.erase_event(&path_param(&request, "repository")?, path_param(&request, "sequence")?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Erase the content of all events with the given key.
#[utoipa::path(
    delete, path = "/repositories/{repository}/events", params(("repository" = Repository, Path), ErasureQuery),
    responses((
        status = 204, description = "Erased. No worker will start a request with them.",
        headers(("Hookrail-Erased" = u32, description = "How many events this call erased.")),
    ))
)]
pub async fn erase_events(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    let ErasureQuery { key } = query(&request)?;
    let count = session.erase_key(&path_param(&request, "repository")?, key).await?;
    Ok(HttpResponse::NoContent().insert_header((ERASED_HEADER, count)).finish())
}

/// Read a feed, without its erased events. A page ends near 4 MiB.
#[utoipa::path(
    get, path = "/repositories/{repository}/changes", params(("repository" = Repository, Path), SequencePage),
    responses((status = 200, description = "The events after `after`.", body = Changes))
)]
pub async fn list_changes(session: Session, request: HttpRequest) -> Result<web::Json<Changes>> {
    session.changes(&path_param(&request, "repository")?, query(&request)?).await.map(web::Json)
}

/// List repositories.
#[utoipa::path(
    get, path = "/repositories", params(RepositoryPage),
    responses((status = 200, description = "By name.", body = List<RepositoryView>))
)]
pub async fn list_repositories(session: Session, request: HttpRequest) -> Result<web::Json<List<RepositoryView>>> {
    session.repositories(query(&request)?).await.map(web::Json)
}

/// Erase a repository's events, subscriptions, attempts, tokens and mail recipients, and the notices about it.
///
/// Its sequences are not reused.
#[utoipa::path(
    delete, path = "/repositories/{repository}", params(("repository" = Repository, Path)),
    responses((
        status = 204, description = "Erased. No worker will start a request with its events.",
        headers(("Hookrail-Erased" = u32, description = "1, or 0 if there was no such repository.")),
    ))
)]
pub async fn erase_repository(session: Session, request: HttpRequest) -> Result<HttpResponse> {
    let existed = session.erase_repository(&path_param(&request, "repository")?).await?;
    Ok(HttpResponse::NoContent().insert_header((ERASED_HEADER, u32::from(existed))).finish())
}
