//! Reads a call: who makes it, its query and its body. What the OpenAPI document does not name is refused, since a
//! misspelt filter that is ignored gives a wrong answer.

use std::collections::HashMap;

use actix_web::http::{Method, header};
use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};

use crate::http::calls::note_caller;
use crate::http::input::read_call;
use crate::http::state::HttpState;
use crate::model::input::{self, Invalid};
use crate::model::token::{Right, TokenHash};
use crate::service::{Code, Error, Result, Session};

/// What each method of a path takes.
#[derive(Default)]
pub struct Expectations(pub HashMap<Method, Expected>);

pub struct Expected {
    parameters: Vec<String>,
    has_body: bool,
}

impl Expected {
    pub fn by(operation: &Operation) -> Self {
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
        // Clients send `{}` or `null` for nothing, and the shortest field is longer than those.
        match !self.has_body && length.is_some_and(|length: usize| length > "null\r\n".len()) {
            true => Err(Invalid::new("", "this call takes no body")),
            false => Ok(()),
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
        let expected = request.app_data::<Expectations>().and_then(|all| all.0.get(request.method()));
        let checked = expected.map_or(Ok(()), |expected| expected.check(request));
        let request = request.clone();
        Box::pin(async move {
            let token = token
                .ok_or_else(|| Error::new(Code::Unauthorized, "send a token, as Authorization: Bearer <token>"))?;
            let session = service.session(token).await?;
            note_caller(&request, &session);
            Ok(checked.map(|()| session)?)
        })
    }
}

pub fn query<T: DeserializeOwned>(request: &HttpRequest) -> Result<T> {
    Ok(input::parse_query(request.query_string())?)
}

/// The body of a call that needs this right. An empty one is an object with no fields.
pub async fn body<T: DeserializeOwned>(
    session: &Session,
    right: Right,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T> {
    session.require(right)?;
    let body = read_call(Some(session), request, payload).await?;
    let text = body.text()?;
    Ok(input::parse(if matches!(text.trim(), "" | "null") { "{}" } else { &text })?)
}
