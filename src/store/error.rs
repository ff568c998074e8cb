//! The store's error type, which says whether a failed statement is worth retrying.

use std::fmt::Display;

use diesel::result::Error;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// A retry may succeed. The statement may or may not have taken effect.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database rejected the statement, and would reject it again.
    #[error("the database refused a statement: {0}")]
    Refused(String),
    #[error("the database holds something that cannot be read: {0}")]
    Unreadable(String),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The SQLSTATE classes and codes that are caused by the server's state, and not by the statement.
const TRANSIENT_SQLSTATES: &[&str] = &[
    "08",    // The connection failed.
    "0A000", // A prepared statement no longer fits the schema.
    "25",    // The server is read-only, or it ended an idle transaction.
    "26",    // A pooler lost a prepared statement.
    "28",    // The login was refused.
    "3D",    // The database is gone.
    "3F",    // The schema is gone, as during a restore.
    "40",    // A deadlock, or a conflict with recovery.
    "53",    // The disk, the memory or the connections are used up.
    "55",    // A lock was not available, or the schema is not ready.
    "57",    // The statement was cancelled, or the server is shutting down.
    "58",    // The server's I/O failed.
    "XX000", // Poolers and hosted servers report their own failures with this code.
];

impl StoreError {
    pub(super) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(format!("{cause:#}"))
    }

    pub(super) fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match &error {
            // Only the message is kept: the details of a violated constraint quote the row.
            Error::DatabaseError(_, info) => match info.sqlstate() {
                Some(code) if !TRANSIENT_SQLSTATES.iter().any(|start| code.as_str().starts_with(start)) => {
                    Self::Refused(format!("{} (SQLSTATE {code})", info.message()))
                }
                _ => Self::unavailable(info.message()),
            },
            Error::DeserializationError(_) | Error::NotFound => {
                Self::unreadable(format_args!("{:#}", anyhow::Error::from(error)))
            }
            Error::SerializationError(_) | Error::QueryBuilderError(_) => Self::Refused(error.to_string()),
            _ => Self::unavailable(error),
        }
    }
}
