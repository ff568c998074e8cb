//! The error type of every service operation.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::actors::WorkerError;
use crate::model::input::Invalid;
use crate::model::string_enum;
use crate::store::StoreError;

string_enum! {
    Code {
        InvalidInput = "invalid_input", Unauthorized = "unauthorized", Forbidden = "forbidden", NotFound = "not_found",
        MethodNotAllowed = "method_not_allowed", Conflict = "conflict", Gone = "gone", TooLarge = "too_large",
        RateLimited = "rate_limited", Internal = "internal", Unavailable = "unavailable",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The input field that caused the error, or empty. A form shows the message next to that field.
    pub field: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), field: String::new() }
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(Code::NotFound, format_args!("there is no such {what}"))
    }

    pub fn database_unavailable() -> Self {
        Self::new(Code::Unavailable, "the server cannot use its database right now; try again")
    }

    /// Names the input field that caused the error.
    pub fn about(self, field: &str) -> Self {
        Self { field: field.into(), ..self }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::new(if invalid.too_large { Code::TooLarge } else { Code::InvalidInput }, &invalid).about(&invalid.field)
    }
}

/// The cause may name the database's host or user, so it is logged and the caller gets a generic message.
impl From<WorkerError> for Error {
    fn from(error: WorkerError) -> Self {
        error.log("api");
        match error.is_transient() {
            true => Self::database_unavailable(),
            false => Self::new(Code::Internal, "the server had an internal error; its log has the cause"),
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Key(_) => Self::new(Code::Unavailable, "this worker's secret key does not fit its database"),
            other => WorkerError::from(other).into(),
        }
    }
}

/// The body of every error response.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub code: Code,
    pub message: String,
}
