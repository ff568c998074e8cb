//! Completes the generated OpenAPI document with what all operations share: the path prefix, authentication and errors.

use actix_web::http::Method;
use utoipa::OpenApi as _;
use utoipa::openapi::path::{Operation, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, RefOr, Required, ResponseBuilder};

use crate::model::subscription::format::prose;
use crate::service::ErrorBody;
use crate::service::types::json;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(ErrorBody)))]
struct SharedSchemas;

const ERRORS: [(&str, &str); 10] = [
    ("400", "`invalid_input`: the message names the field."),
    ("401", "`unauthorized`: no valid token."),
    ("403", "`forbidden`: the token's role may not do this."),
    ("404", "`not_found`, or outside the token's repository."),
    ("409", "`conflict` with the current state."),
    ("410", "`gone`: those events are no longer kept."),
    ("413", "`too_large`: the message names the limit."),
    ("429", "`rate_limited`: see `Retry-After`."),
    ("500", "`internal`: trying again will not help. The worker's log has the cause."),
    ("503", "`unavailable`: see `Retry-After`. The call may have taken effect."),
];

pub fn operations(item: &mut PathItem) -> impl Iterator<Item = (Method, &mut Operation)> {
    let PathItem { get, put, post, patch, delete, .. } = item;
    let all = [
        (Method::GET, get),
        (Method::PUT, put),
        (Method::POST, post),
        (Method::PATCH, patch),
        (Method::DELETE, delete),
    ];
    all.into_iter().filter_map(|(method, operation)| Some((method, operation.as_mut()?)))
}

/// Returns the completed document, as JSON.
pub fn to_json(generated: OpenApi) -> String {
    prose::fill_placeholders(&json(&complete(generated)))
}

fn complete(mut document: OpenApi) -> OpenApi {
    document.merge(SharedSchemas::openapi());
    document.info = Info::new("Hookrail", env!("CARGO_PKG_VERSION"));
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        for (_, operation) in operations(&mut item) {
            // These two bodies are optional. utoipa can only mark a body as nullable, which client generators treat as
            // a different type.
            if let (Some("rotate_secret" | "open_portal"), Some(RefOr::T(body))) =
                (operation.operation_id.as_deref(), &mut operation.request_body)
            {
                body.required = Some(Required::False);
            }
            for (status, meaning) in ERRORS {
                let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
                let response = ResponseBuilder::new().description(meaning).content("application/json", body);
                operation.responses.responses.insert(status.into(), response.into());
            }
        }
        document.paths.paths.insert(format!("{}{path}", super::PREFIX), item);
    }
    document
}
