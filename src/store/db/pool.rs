//! The connection pools.

use deadpool::Runtime;
use deadpool::managed::{self, PoolError};

use super::conn::Conn;
use super::connect::Database;
use super::pool_manager::{Manager, PoolKind};
use super::timeouts::DEFAULT_TIMEOUT;
use crate::store::error::{Result, StoreError};

/// All of a worker's connections: 15 at most, as the docs promise. The pools outlive the actors that use them, so a
/// restarted actor cannot open connections on top of those that its predecessor has not closed yet.
pub struct Pools {
    pub api: Pool,
    /// For looking up unknown tokens, and known ones too while `api` is exhausted, so that slow API calls do not block
    /// publishes.
    pub reserve: Pool,
    pub feed: Pool,
    /// For the occasional statement of any actor.
    pub shared: Pool,
    pub sequencer: Pool,
    pub recorder: Pool,
    pub heartbeat: Pool,
}

impl Pools {
    pub fn new(database: &Database) -> Self {
        let durable = |size| Pool::new(database, PoolKind::Worker, size);
        Self {
            api: durable(5),
            reserve: durable(1),
            feed: durable(3),
            shared: durable(3),
            sequencer: durable(1),
            recorder: Pool::new(database, PoolKind::AsyncCommit, 1),
            heartbeat: durable(1),
        }
    }

    pub fn for_tokens(&self) -> &Pool {
        let status = self.api.0.status();
        if status.available == 0 && status.size >= status.max_size { &self.reserve } else { &self.api }
    }

    /// Replaces all open connections. After a failover the old primary may still be running, and would answer reads
    /// with outdated data.
    pub fn reconnect(&self) {
        let Self { api, reserve, feed, shared, sequencer, recorder, heartbeat } = self;
        for pool in [api, reserve, feed, shared, sequencer, recorder, heartbeat] {
            pool.0.manager().discard_open_connections();
        }
    }
}

#[derive(Clone)]
pub struct Pool(managed::Pool<Manager>);

impl Pool {
    fn new(database: &Database, kind: PoolKind, size: usize) -> Self {
        let builder = managed::Pool::builder(Manager::new(database, kind)).max_size(size);
        let builder = builder.wait_timeout(Some(DEFAULT_TIMEOUT)).runtime(Runtime::Tokio1);
        Self(builder.build().expect("it was given a runtime"))
    }

    /// Opens a single connection for a CLI command.
    pub async fn single(database: &Database) -> Result<Conn> {
        Self::new(database, PoolKind::Command, 1).get().await
    }

    pub fn capacity(&self) -> usize {
        self.0.status().max_size
    }

    pub async fn get(&self) -> Result<Conn> {
        match Box::pin(self.0.get()).await {
            Ok(object) => Ok(Conn::new(object, self.0.clone())),
            Err(PoolError::Backend(error)) => Err(StoreError::unavailable(error)),
            Err(_) => {
                Err(StoreError::unavailable(format_args!("no free connection within {} s", DEFAULT_TIMEOUT.as_secs())))
            }
        }
    }
}
