//! Reads an API request's token, query and body. Input that the OpenAPI document does not name is refused, because
//! ignoring a misspelt filter would give a wrong result.

use std::collections::HashMap;

use actix_web::http::{Method, header};
use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};

use crate::http::accounting::record_caller;
use crate::http::input::read_body;
use crate::http::state::HttpState;
use crate::model::input::{self, Invalid};
use crate::model::token::{Permission, TokenHash};
use crate::service::{Code, Error, Result, Session};

/// The input that each method of one path accepts.
#[derive(Default)]
pub struct InputByMethod(pub HashMap<Method, AcceptedInput>);

pub struct AcceptedInput {
    parameters: Vec<String>,
    has_body: bool,
}

impl AcceptedInput {
    pub fn of(operation: &Operation) -> Self {
        let in_query = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
            RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => Some(parameter.name.clone()),
            _ => None,
        });
        Self { parameters: in_query.collect(), has_body: operation.request_body.is_some() }
    }

    fn check(&self, request: &HttpRequest) -> Result<(), Invalid> {
        let mut given = url::form_urlencoded::parse(request.query_string().as_bytes());
        if let Some((name, _)) = given.find(|(name, _)| self.parameters.iter().all(|known| known != name)) {
            let known = if self.parameters.is_empty() { "none".into() } else { self.parameters.join(", ") };
            return Err(Invalid::new(input::shown(&name), format_args!("is not a known parameter (known: {known})")));
        }
        let length = request.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        // Some clients send `{}` or `null` to mean no body. Any object with a field is longer than those.
        if !self.has_body && length.is_some_and(|length: usize| length > "null\r\n".len()) {
            Err(Invalid::new("", "this call takes no body"))
        } else {
            Ok(())
        }
    }
}

impl FromRequest for Session {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let service = HttpState::of(request).service.clone();
        let credentials =
            request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| TokenHash::of(token.trim()));
        let expected = request.app_data::<InputByMethod>().and_then(|all| all.0.get(request.method()));
        let checked = expected.map_or(Ok(()), |expected| expected.check(request));
        let request = request.clone();
        Box::pin(async move {
            let token = token
                .ok_or_else(|| Error::new(Code::Unauthorized, "send a token, as Authorization: Bearer <token>"))?;
            let session = service.session(token).await?;
            record_caller(&request, &session);
            checked?;
            Ok(session)
        })
    }
}

pub fn query<T: DeserializeOwned>(request: &HttpRequest) -> Result<T> {
    Ok(input::parse_query(request.query_string())?)
}

/// Checks that the caller has `permission`, and then parses the JSON body. An empty body or `null` counts as `{}`.
pub async fn body<T: DeserializeOwned>(
    session: &Session,
    permission: Permission,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T> {
    session.require(permission)?;
    let body = read_body(Some(session), request, payload).await?;
    let text = body.text()?;
    Ok(input::parse(if matches!(text.trim(), "" | "null") { "{}" } else { &text })?)
}
