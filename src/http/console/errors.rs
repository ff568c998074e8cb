//! The page for an error, whichever handler or extractor met it.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use maud::html;

use super::layout::{bare, go_to};
use super::parts::{link, sentence};
use super::visitor::look_of;
use crate::service::{Code, Error};

pub async fn show_as_page(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let response = next.call(request).await?;
    Ok(match response.response().error().and_then(|error| error.as_error::<Error>()) {
        Some(error) => {
            let page = page(response.request(), error).await;
            response.into_response(page)
        }
        None => response.map_into_boxed_body(),
    })
}

async fn page(request: &HttpRequest, error: &Error) -> HttpResponse {
    let title = match error.code {
        Code::Unauthorized => {
            let asked = request.uri().path_and_query().map(|it| it.as_str()).filter(|path| *path != "/");
            return go_to(&link("/sign-in", &[("next", asked.unwrap_or_default())]));
        }
        Code::NotFound => "Not found",
        Code::Gone => "No longer kept",
        Code::Forbidden => "Not allowed",
        Code::Unavailable | Code::RateLimited => "Try again in a moment",
        _ => "That did not work",
    };
    let look = look_of(request, error).await;
    let content =
        html! { p { (sentence(&look.reader.words(&error.message))) } a.button href="/" { "Back to the overview" } };
    bare(&look, error.status_code(), title, content)
}
