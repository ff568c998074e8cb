//! `/api/v1`. Routes are taken from the OpenAPI document, so none can exist without being in it.

mod document;
mod events;
mod history;
mod subscriptions;
mod tokens;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use actix_web::http::{Method, header};
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError, Route, dev, web};
use futures_util::future::LocalBoxFuture;
use utoipa::OpenApi;

use super::Service;
use super::error::{ApiError, Code, Result};
use super::ops::Session;
use crate::model::token::TokenHash;

const PREFIX: &str = "/api/v1";

macro_rules! handlers {
    ($($module:ident::{$($handler:ident),+}),+) => {
        #[derive(OpenApi)]
        #[openapi(paths($($($module::$handler),+),+))]
        struct Handlers;

        fn route_of(operation: &str) -> Option<Route> {
            match operation {
                $($(stringify!($handler) => Some(web::to($module::$handler)),)+)+
                _ => None,
            }
        }
    };
}

handlers!(
    events::{publish, list_changes, list_repositories, erase_repository},
    subscriptions::{
        list_subscriptions, create_subscription, get_subscription, edit_subscription, delete_subscription,
        pause, resume, retry, skip, replay, rotate_secret
    },
    history::{test, list_attempts, list_stuck, list_parked, retry_parked, retry_all_parked, discard_parked},
    tokens::{list_tokens, create_token, revoke_token}
);

pub fn routes(app: &mut web::ServiceConfig) {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| super::wire::json(&document::complete(Handlers::openapi())));
    let mut paths: BTreeMap<String, Vec<(Method, Route)>> = BTreeMap::new();
    for (path, mut item) in Handlers::openapi().paths.paths {
        for (method, operation) in document::operations(&mut item) {
            let route = operation.operation_id.as_deref().and_then(route_of);
            paths.entry(path.clone()).or_default().extend(route.map(|route| (method, route)));
        }
    }
    let document = web::to(async || HttpResponse::Ok().content_type("application/json").body(DOCUMENT.as_str()));
    paths.insert("/openapi.json".into(), vec![(Method::GET, document)]);

    // In this order a fixed word comes before a {parameter} in the same place.
    let scope = paths.into_iter().fold(web::scope(PREFIX), |scope, (path, routes)| {
        let allowed = Vec::from_iter(routes.iter().map(|(method, _)| method.as_str())).join(", ");
        let resource =
            web::resource(path).default_service(web::to(move || std::future::ready(refuse_method(&allowed))));
        scope.service(
            routes.into_iter().fold(resource, |resource, (method, route)| resource.route(route.method(method))),
        )
    });
    app.service(scope.default_service(web::to(async |_: Session| ApiError::not_found("route").error_response())));
}

fn refuse_method(allowed: &str) -> HttpResponse {
    let mut response =
        ApiError::new(Code::MethodNotAllowed, format_args!("this route takes {allowed}")).error_response();
    allowed.parse().map(|allowed| response.headers_mut().insert(header::ALLOW, allowed)).ok();
    response
}

impl FromRequest for Session {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let service = Service::of(request);
        let credentials =
            request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| TokenHash::of(token.trim()));
        Box::pin(async move {
            let token = token
                .ok_or_else(|| ApiError::new(Code::Unauthorized, "send a token, as Authorization: Bearer <token>"))?;
            Ok(Self { caller: service.authenticate(token).await?, service })
        })
    }
}
