//! The error type of every service operation.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::actors::WorkerError;
use crate::model::input::Invalid;
use crate::model::reader::{Reader, Terms};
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
    /// In the operator's terms, which are also the API's.
    pub message: String,
    /// The message in a customer's terms, if it uses any.
    customer_message: Option<String>,
    /// The input field that caused the error, or empty. A form shows the message next to that field.
    pub field: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), customer_message: None, field: String::new() }
    }

    /// An error whose message uses the [`Terms`] that differ between readers.
    pub fn worded(code: Code, message: impl Fn(&Terms) -> String) -> Self {
        let customer_message = Some(message(Reader::Customer.terms()));
        Self { customer_message, ..Self::new(code, message(Reader::Operator.terms())) }
    }

    pub fn message_for(&self, reader: Reader) -> &str {
        match reader {
            Reader::Operator => &self.message,
            Reader::Customer => self.customer_message.as_deref().unwrap_or(&self.message),
        }
    }

    pub fn no_such_subscription() -> Self {
        Self::worded(Code::NotFound, |terms| Self::not_found(terms.subscription).message)
    }

    pub fn no_such_action() -> Self {
        Self::worded(Code::NotFound, |terms| Self::not_found(terms.action).message)
    }

    pub fn no_such_repository() -> Self {
        Self::worded(Code::NotFound, |terms| Self::not_found(terms.repository).message)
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
        let code = if invalid.too_large { Code::TooLarge } else { Code::InvalidInput };
        let message = |terms: &Terms| match terms.of_field(&invalid.field) {
            Some(term) => format!("{term} {}", invalid.problem),
            None => invalid.to_string(),
        };
        Self::worded(code, message).about(&invalid.field)
    }
}

/// The cause may name the database's host or user, so it is logged and the caller gets a generic message.
impl From<WorkerError> for Error {
    fn from(error: WorkerError) -> Self {
        error.log("api");
        if error.is_transient() {
            Self::database_unavailable()
        } else {
            Self::new(Code::Internal, "the server had an internal error; its log has the cause")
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
