//! Middleware that turns an error from any of the console's handlers or extractors into an HTML page.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use maud::html;

use super::ui::layout::{bare, redirect};
use super::ui::parts::{link, sentence};
use super::visitor::error_branding;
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
            return redirect(&link("/sign-in", &[("next", asked.unwrap_or_default())]));
        }
        Code::NotFound => "Not found",
        Code::Gone => "No longer kept",
        Code::Forbidden => "Not allowed",
        Code::Unavailable | Code::RateLimited => "Try again in a moment",
        _ => "That did not work",
    };
    let branding = error_branding(request, error).await;
    let content =
        html! { p { (sentence(error.message_for(branding.reader))) } a.button href="/" { "Back to the overview" } };
    bare(&branding, error.status_code(), title, content)
}
