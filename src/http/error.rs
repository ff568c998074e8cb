//! Why a call was refused.

use std::fmt::Display;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};

use super::wire::ErrorBody;
use crate::actors::Trouble;
use crate::model::fields::Invalid;
use crate::model::words;
use crate::store::StoreError;

words! {
    Code {
        InvalidInput = "invalid_input", Unauthorized = "unauthorized", Forbidden = "forbidden", NotFound = "not_found",
        MethodNotAllowed = "method_not_allowed", Conflict = "conflict", Gone = "gone", TooLarge = "too_large",
        RateLimited = "rate_limited", Internal = "internal", Unavailable = "unavailable",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// The field that is to blame, for a form to show the message by.
    pub field: String,
}

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

impl ApiError {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), field: String::new() }
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(Code::NotFound, format_args!("there is no such {what}"))
    }

    pub fn about(self, field: &str) -> Self {
        Self { field: field.into(), ..self }
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self::new(if invalid.too_large { Code::TooLarge } else { Code::InvalidInput }, &invalid).about(&invalid.field)
    }
}

/// The cause may name the database's host or user, so it is for the log, not for a tenant.
impl From<Trouble> for ApiError {
    fn from(trouble: Trouble) -> Self {
        trouble.log("api");
        match trouble.may_pass() {
            true => Self::new(Code::Unavailable, "Hookrail cannot use its database right now; try again"),
            false => Self::new(Code::Internal, "Hookrail met an error of its own; the worker's log has the cause"),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Trouble::from(error).into()
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        match self.code {
            Code::InvalidInput => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Gone => StatusCode::GONE,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.code {
            Code::RateLimited | Code::Unavailable => response.insert_header((header::RETRY_AFTER, 1)),
            Code::Unauthorized => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            _ => &mut response,
        }
        .json(ErrorBody { code: self.code, message: self.message.clone() })
    }
}
