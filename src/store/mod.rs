//! Every SQL statement, the connections that carry them, and the private PostgreSQL.

pub mod alerts;
pub mod attempts;
pub mod commands;
mod connect;
pub mod declarations;
pub mod feed;
pub mod leases;
pub mod migrate;
pub mod parked;
mod pool;
pub mod private;
pub mod progress;
pub mod repositories;
pub mod retention;
pub mod seal;
pub mod sequencing;
mod session;
mod statement;
pub mod status;
pub mod subscriptions;
pub mod tokens;

pub use self::connect::Database;
pub use self::pool::{Conn, Pool};

/// A subscription's row. Unlike its id, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(i64);

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The statement may or may not have taken effect.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the database holds something that cannot be read: {0}")]
    Unreadable(String),
}

impl StoreError {
    fn unavailable(error: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable(format!("{:#}", error.into()))
    }

    fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Changes subscriptions or leases. Such changes run one at a time, are on disk when they return,
/// and are noticed by every worker.
pub async fn manage<T, E: From<StoreError>>(
    conn: &mut Conn,
    change: impl AsyncFnOnce(&mut Conn) -> Result<T, E>,
) -> Result<T, E> {
    let announce = "UPDATE hookrail.meta SET changed = changed + 1 WHERE only_row";
    conn.transaction(async |conn| {
        conn.run(announce, &[]).await?;
        change(conn).await
    })
    .await
}
