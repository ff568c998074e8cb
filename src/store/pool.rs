//! Connections with deadlines. One that failed, hung or was abandoned in mid-statement is closed,
//! never used again, so it can hold no lock and give no stale answer.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use diesel_async::{AsyncConnectionCore, AsyncPgConnection, SimpleAsyncConnection};
use futures_util::TryStreamExt;
use tokio::time::timeout;

use super::connect::{Connection, Database};
use super::session::SETTINGS;
use super::statement::{Params, Row, Statement};
use super::{Result, StoreError};

/// Far more than a statement here takes, and short enough to get over a failover quickly.
const PATIENCE: Duration = Duration::from_secs(5);
/// Patience doubles while statements time out, so that one which is merely slow gets through.
const MAX_DOUBLINGS: u32 = 5;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Our transactions record decisions, which must survive a crash whatever the database's default.
const DURABLY: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

struct Manager {
    database: Database,
    hasty: bool,
    timeouts: AtomicU32,
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = anyhow::Error;

    async fn create(&self) -> anyhow::Result<Connection> {
        let mut connection = self.database.connect().await?;
        if self.hasty && !connection.pooled {
            connection.socket.carry(connection.diesel.batch_execute("SET synchronous_commit = off")).await?;
        }
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<anyhow::Error> {
        if connection.socket.is_open().await { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}

#[derive(Clone)]
pub struct Pool(managed::Pool<Manager>);

impl Pool {
    pub fn new(database: &Database, size: usize) -> Self {
        Self::of(Manager { database: database.clone(), hasty: false, timeouts: 0.into() }, size)
    }

    /// One connection whose statements do not wait for the disk. They survive a crash of the worker,
    /// and the last of them may not survive one of the database.
    pub fn hasty(database: &Database) -> Self {
        Self::of(Manager { database: database.clone(), hasty: true, timeouts: 0.into() }, 1)
    }

    fn of(manager: Manager, size: usize) -> Self {
        Self(managed::Pool::builder(manager).max_size(size).build().expect("it has no timeouts to need a runtime"))
    }

    pub async fn get(&self) -> Result<Conn> {
        match timeout(PATIENCE, Box::pin(self.0.get())).await {
            Ok(Ok(object)) => {
                Ok(Conn { object: Some(object), pool: self.clone(), transaction: false, in_doubt: false })
            }
            Ok(Err(PoolError::Backend(error))) => Err(StoreError::unavailable(error)),
            Ok(Err(error)) => Err(StoreError::unavailable(anyhow!("{error}"))),
            Err(_) => Err(StoreError::unavailable(anyhow!("no connection within {} s", PATIENCE.as_secs()))),
        }
    }
}

pub struct Conn {
    object: Option<Object<Manager>>,
    pool: Pool,
    transaction: bool,
    in_doubt: bool,
}

impl Conn {
    pub(super) async fn all<T>(
        &mut self,
        sql: &str,
        params: Params<'_>,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.each(Statement(sql, params), &mut |row| read(row).map(|value| found.push(value))).await?;
        Ok(found)
    }

    pub(super) async fn optional<T>(
        &mut self,
        sql: &str,
        params: Params<'_>,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, read).await?.pop())
    }

    pub(super) async fn one<T>(
        &mut self,
        sql: &str,
        params: Params<'_>,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<T> {
        self.optional(sql, params, read).await?.ok_or_else(|| StoreError::unreadable("a row is missing"))
    }

    pub(super) async fn run(&mut self, sql: &str, params: Params<'_>) -> Result<()> {
        self.each(Statement(sql, params), &mut |_| Ok(())).await
    }

    /// Whether the statement returned a row.
    pub(super) async fn any(&mut self, sql: &str, params: Params<'_>) -> Result<bool> {
        Ok(!self.all(sql, params, |_| Ok(())).await?.is_empty())
    }

    /// Statements that may take as long as they need, in one transaction and one round trip.
    pub(super) async fn script(&mut self, sql: &str) -> Result<()> {
        let script = format!("{BEGIN}; {DURABLY}; SET LOCAL statement_timeout = 0; {sql}; COMMIT");
        self.guarded(Duration::MAX, async |diesel| diesel.batch_execute(&script).await.map_err(StoreError::unavailable))
            .await
    }

    pub async fn transaction<T, E: From<StoreError>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = if self.is_pooled() { pooled_begin() } else { BEGIN };
        self.transaction = true;
        self.command(&format!("{begin}; {DURABLY}")).await?;
        let result = work(self).await;
        if result.is_ok() || !self.in_doubt {
            self.command(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
            self.transaction = false;
        }
        result
    }

    async fn command(&mut self, sql: &str) -> Result<()> {
        self.guarded(PATIENCE, async |diesel| diesel.batch_execute(sql).await.map_err(StoreError::unavailable)).await
    }

    /// Rows are read here and not handed out: each keeps its statement prepared, and behind a pooler
    /// that must be closed before the transaction ends.
    async fn each(&mut self, statement: Statement<'_>, read: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()> {
        let (wrap, hasty) = (self.is_pooled() && !self.transaction, self.pool.0.manager().hasty);
        self.guarded(PATIENCE, async |diesel| {
            if wrap {
                diesel.batch_execute(pooled_begin()).await.map_err(StoreError::unavailable)?;
            }
            let mut rows = diesel.load(statement).await.map_err(StoreError::unavailable)?;
            while let Some(row) = rows.try_next().await.map_err(StoreError::unavailable)? {
                read(&Row(row))?;
            }
            drop(rows);
            if wrap {
                let commit = if hasty { "SET LOCAL synchronous_commit = off; COMMIT" } else { "COMMIT" };
                diesel.batch_execute(commit).await.map_err(StoreError::unavailable)?;
            }
            Ok(())
        })
        .await
    }

    async fn guarded(
        &mut self,
        patience: Duration,
        work: impl AsyncFnOnce(&mut AsyncPgConnection) -> Result<()>,
    ) -> Result<()> {
        let Some(object) = self.object.as_mut().filter(|_| !self.in_doubt) else {
            return Err(StoreError::unavailable(anyhow!("an earlier statement on the connection failed")));
        };
        let timeouts = &self.pool.0.manager().timeouts;
        let patience = patience.saturating_mul(1 << timeouts.load(Ordering::Relaxed).min(MAX_DOUBLINGS));
        self.in_doubt = true;
        let Connection { diesel, socket, .. } = &mut **object;
        let Ok(result) = timeout(patience, socket.carry(work(diesel))).await else {
            timeouts.fetch_add(1, Ordering::Relaxed);
            // The idle ones most likely lead to the same dead server.
            self.pool.0.retain(|_, _| false);
            return Err(StoreError::unavailable(anyhow!("no answer within {} s", patience.as_secs())));
        };
        result?;
        if !self.transaction {
            timeouts.store(0, Ordering::Relaxed);
        }
        self.in_doubt = false;
        Ok(())
    }

    fn is_pooled(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.pooled)
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        if self.in_doubt || self.transaction {
            drop(self.object.take().map(Object::take));
        }
    }
}

fn pooled_begin() -> &'static str {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        SETTINGS.iter().fold(BEGIN.to_owned(), |sql, (name, value)| format!("{sql}; SET LOCAL {name} = '{value}'"))
    });
    &SQL
}
