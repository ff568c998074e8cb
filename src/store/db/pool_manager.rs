//! Opens a pool's connections, and decides whether an idle one may be used again.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use diesel_async::SimpleAsyncConnection;

use super::connect::{Connection, Database};
use super::timeouts::{AdaptiveTimeouts, DEFAULT_TIMEOUT};

#[derive(Clone, Copy, PartialEq)]
pub enum PoolKind {
    Worker,
    /// Like `Worker`, but commits do not wait for the disk. They survive a crash of the worker, but a crash of the
    /// database may lose the last of them.
    AsyncCommit,
    /// For a CLI command. It may connect to a read-only server, so that the command can report that.
    Command,
}

pub struct Manager {
    pub database: Database,
    pub kind: PoolKind,
    pub timeouts: AdaptiveTimeouts,
    /// Connections opened before this time are discarded, since they may lead to a server that has been replaced.
    trusted_since: Mutex<Instant>,
}

impl Manager {
    pub fn new(database: &Database, kind: PoolKind) -> Self {
        let trusted_since = Mutex::new(Instant::now());
        Self { database: database.clone(), kind, timeouts: AdaptiveTimeouts::default(), trusted_since }
    }

    pub fn discard_open_connections(&self) {
        *self.trusted_since.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = anyhow::Error;

    async fn create(&self) -> anyhow::Result<Connection> {
        // The future is large. Unboxed, it would be copied each time that a connection is taken from a pool.
        let mut connection = Box::pin(self.database.connect(self.kind == PoolKind::Command)).await?;
        if self.kind == PoolKind::AsyncCommit && !connection.pooled {
            let set = connection.socket.drive(connection.diesel.batch_execute("SET synchronous_commit = off"));
            tokio::time::timeout(DEFAULT_TIMEOUT, set).await??;
        }
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<anyhow::Error> {
        let is_trusted = metrics.created >= *self.trusted_since.lock().unwrap_or_else(PoisonError::into_inner);
        if is_trusted && connection.socket.is_open().await { Ok(()) } else { Err(RecycleError::message("unusable")) }
    }
}
