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
    #[error(transparent)]
    Key(#[from] KeyProblem),
}

/// Why a process's keys do not fit the database.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KeyProblem {
    #[error(
        "the secret key (HOOKRAIL_SECRET_KEY, or secret.key in the root) is not the one that this database was \
         encrypted with. To change the key, also set the earlier one as HOOKRAIL_OLD_SECRET_KEY"
    )]
    Wrong,
    #[error(
        "a change of the secret key is unfinished, so both keys are needed. Set HOOKRAIL_SECRET_KEY to the new one \
         and HOOKRAIL_OLD_SECRET_KEY to the old one, and run `hookrail rekey` again"
    )]
    Unfinished,
    #[error(
        "this database holds encrypted subscriptions, and there is no key: HOOKRAIL_SECRET_KEY is not set, and the \
         root has no secret.key"
    )]
    Missing,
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
    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(format!("{cause:#}"))
    }

    /// The database has restarted or changed since the worker last examined it.
    pub fn restarted() -> Self {
        Self::unavailable("it has just restarted")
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
