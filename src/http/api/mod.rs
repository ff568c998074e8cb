//! `/api/v1`. Routes are taken from the OpenAPI document, so none can exist without being in it.

mod document;
mod events;
mod history;
mod portal;
mod request;
mod resends;
mod subscriptions;
mod tokens;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use actix_web::http::{Method, header};
use actix_web::{HttpResponse, ResponseError, Route, web};
use utoipa::OpenApi;

use self::request::{AcceptedInput, InputByMethod};
use crate::service::{Code, Error, Session};

const PREFIX: &str = "/api/v1";

/// Lists the handlers once, for both the OpenAPI document and the lookup of a route by operation id.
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
    events::{
        publish, find_events, get_event, erase_event, erase_events, list_changes, list_repositories, erase_repository
    },
    subscriptions::{
        list_subscriptions, create_subscription, get_subscription, edit_subscription, delete_subscription,
        pause, resume, retry, skip, replay, count_replay, rotate_secret, get_summary
    },
    history::{test, list_attempts, list_stuck, list_parked, retry_parked, retry_all_parked, discard_parked, get_storage},
    resends::{resend, get_resend, cancel_resend, count_resend},
    portal::{
        list_actions, get_action, put_action, delete_action, open_portal, close_portal, get_repository, set_repository
    },
    tokens::{list_tokens, create_token, revoke_token}
);

pub fn routes(app: &mut web::ServiceConfig) {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document::to_json(Handlers::openapi()));
    let mut paths: BTreeMap<String, (Vec<(Method, Route)>, InputByMethod)> = BTreeMap::new();
    for (path, mut item) in Handlers::openapi().paths.paths {
        for (method, operation) in document::operations(&mut item) {
            let route = operation.operation_id.as_deref().and_then(route_of);
            let (routes, InputByMethod(expected)) = paths.entry(path.clone()).or_default();
            expected.insert(method.clone(), AcceptedInput::of(operation));
            routes.extend(route.map(|route| (method, route)));
        }
    }
    let document = web::to(async || HttpResponse::Ok().content_type("application/json").body(DOCUMENT.as_str()));
    paths.insert("/openapi.json".into(), (vec![(Method::GET, document)], InputByMethod::default()));

    // The paths are sorted, so a literal segment is matched before a `{parameter}` in the same position.
    let mut scope = web::scope(PREFIX);
    for (path, (routes, inputs)) in paths {
        let allowed = Vec::from_iter(routes.iter().map(|(method, _)| method.as_str())).join(", ");
        let mut resource = web::resource(path)
            .app_data(inputs)
            .default_service(web::to(move || std::future::ready(refuse_method(&allowed))));
        for (method, route) in routes {
            resource = resource.route(route.method(method));
        }
        scope = scope.service(resource);
    }
    app.service(scope.default_service(web::to(async |_: Session| Error::not_found("route").error_response())));
}

fn refuse_method(allowed: &str) -> HttpResponse {
    let mut response = Error::new(Code::MethodNotAllowed, format_args!("this route takes {allowed}")).error_response();
    if let Ok(allowed) = allowed.parse() {
        response.headers_mut().insert(header::ALLOW, allowed);
    }
    response
}
