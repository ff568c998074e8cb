//! A pooled connection whose statements have timeouts.
//!
//! A connection whose statement failed, timed out or was abandoned is never used again, so it cannot keep a lock or
//! return the result of an earlier statement.

use std::panic::Location;
use std::sync::LazyLock;
use std::time::Duration;

use deadpool::managed::{self, Object};
use diesel::QueryResult;
use diesel_async::methods::{ExecuteDsl, LoadQuery};
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use tokio::time::{Instant, sleep, timeout_at};

use super::connect::Connection;
use super::pool_manager::{Manager, PoolKind};
use super::session_settings::{SETTINGS, Until, lift_timeouts};
use super::timeouts::{CallSite, DEFAULT_TIMEOUT, MAX_TIMEOUT};
use crate::store::error::{Result, StoreError};

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Explicit transactions must survive a crash of the database, even where `synchronous_commit` is off by default.
const FORCE_DURABLE_COMMIT: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// How long a server gets to act on a cancel request before it is considered dead.
const TIME_TO_CANCEL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// The server may still be working on a statement.
    Running {
        began: Instant,
        timeout: Duration,
    },
    Failed,
}

pub struct Conn {
    /// `None` only during `drop`.
    object: Option<Object<Manager>>,
    pool: managed::Pool<Manager>,
    state: State,
    in_transaction: bool,
    min_timeout: Duration,
    guard: Option<Box<dyn Send + Sync>>,
}

/// A query whose rows can be read as `T`.
pub(in crate::store) trait Rows<'q, T>:
    LoadQuery<'q, AsyncPgConnection, T> + RunQueryDsl<AsyncPgConnection> + 'q
{
}

impl<'q, T, Q: LoadQuery<'q, AsyncPgConnection, T> + RunQueryDsl<AsyncPgConnection> + 'q> Rows<'q, T> for Q {}

impl Conn {
    pub(in crate::store) fn new(object: Object<Manager>, pool: managed::Pool<Manager>) -> Self {
        Self {
            object: Some(object),
            pool,
            state: State::Ready,
            in_transaction: false,
            min_timeout: DEFAULT_TIMEOUT,
            guard: None,
        }
    }

    /// Ties `guard` to the connection, so that both are dropped together.
    pub fn keeping(mut self, guard: impl Send + Sync + 'static) -> Self {
        self.guard = Some(Box::new(guard));
        self
    }

    /// Gives every statement the maximum timeout. For background work, which must finish however slow it is.
    pub fn with_max_timeout(&mut self) -> &mut Self {
        self.min_timeout = MAX_TIMEOUT;
        self
    }

    /// Marks the connection as unusable because its results cannot be trusted, and returns the error to report.
    pub(in crate::store) fn discard(&mut self, reason: &str) -> StoreError {
        self.state = State::Failed;
        StoreError::unavailable(reason)
    }

    #[track_caller]
    pub(in crate::store) fn all<'q, T: Send>(
        &mut self,
        query: impl Rows<'q, T>,
    ) -> impl Future<Output = Result<Vec<T>>> {
        self.statement(Location::caller(), async |diesel| query.load(diesel).await)
    }

    #[track_caller]
    pub(in crate::store) fn optional<'q, T: Send>(
        &mut self,
        query: impl Rows<'q, T>,
    ) -> impl Future<Output = Result<Option<T>>> {
        let rows = self.all(query);
        async { Ok(rows.await?.pop()) }
    }

    #[track_caller]
    pub(in crate::store) fn one<'q, T: Send>(&mut self, query: impl Rows<'q, T>) -> impl Future<Output = Result<T>> {
        let row = self.optional(query);
        async { row.await?.ok_or_else(|| StoreError::unreadable("a row is missing")) }
    }

    /// Returns how many rows the statement touched.
    #[track_caller]
    pub(in crate::store) fn execute(
        &mut self,
        query: impl ExecuteDsl<AsyncPgConnection>,
    ) -> impl Future<Output = Result<usize>> {
        self.statement(Location::caller(), async |diesel| ExecuteDsl::execute(query, diesel).await)
    }

    /// Runs several statements without a timeout. Must run in a transaction.
    pub(in crate::store) async fn script(&mut self, sql: &str) -> Result<()> {
        const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
        let script = format!("SET LOCAL statement_timeout = 0; {sql}");
        self.run_with_timeout(Location::caller(), FOR_EVER, async |diesel| diesel.batch_execute(&script).await).await
    }

    /// Runs `work` in a transaction, and commits if it succeeds.
    pub async fn transaction<T, E: From<StoreError>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run_transaction("COMMIT", work).await
    }

    /// Runs `work` in a transaction, and always rolls back.
    pub async fn dry_run<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.run_transaction("ROLLBACK", work).await
    }

    async fn run_transaction<T, E: From<StoreError>>(
        &mut self,
        end: &str,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = format!("{}; {FORCE_DURABLE_COMMIT}", if self.is_pooled() { pooled_begin() } else { BEGIN });
        self.in_transaction = true;
        self.statement(Location::caller(), async |diesel| diesel.batch_execute(&begin).await).await?;
        let result = work(self).await;
        if result.is_ok() || self.state == State::Ready {
            let end = if result.is_ok() { end } else { "ROLLBACK" };
            self.statement(Location::caller(), async |diesel| diesel.batch_execute(end).await).await?;
            self.in_transaction = false;
        }
        result
    }

    /// Runs one statement. Behind a connection pooler, session settings do not last, so a statement outside a
    /// transaction is wrapped in one that applies them with `SET LOCAL`.
    async fn statement<T>(
        &mut self,
        site: CallSite,
        work: impl AsyncFnOnce(&mut AsyncPgConnection) -> QueryResult<T>,
    ) -> Result<T> {
        let wrap = self.is_pooled() && !self.in_transaction;
        let manager = self.pool.manager();
        let commit = match manager.kind {
            PoolKind::Worker | PoolKind::Command => "COMMIT",
            PoolKind::AsyncCommit => "SET LOCAL synchronous_commit = off; COMMIT",
        };
        let timeout = manager.timeouts.get(site).max(self.min_timeout);
        let longer_timeout = (self.is_pooled() && timeout > DEFAULT_TIMEOUT).then(|| server_timeout(timeout));
        self.run_with_timeout(site, timeout, async |diesel| {
            if wrap {
                diesel.batch_execute(pooled_begin()).await?;
            }
            if let Some(longer_timeout) = longer_timeout {
                diesel.batch_execute(&longer_timeout).await?;
            }
            let result = work(diesel).await?;
            if wrap {
                diesel.batch_execute(commit).await?;
            }
            Ok(result)
        })
        .await
    }

    async fn run_with_timeout<T>(
        &mut self,
        site: CallSite,
        timeout: Duration,
        work: impl AsyncFnOnce(&mut AsyncPgConnection) -> QueryResult<T>,
    ) -> Result<T> {
        let Some(object) = self.object.as_mut().filter(|_| self.state == State::Ready) else {
            return Err(StoreError::unavailable("an earlier statement on the connection failed"));
        };
        let Connection { diesel, socket, .. } = &mut **object;
        let began = Instant::now();
        self.state = State::Running { began, timeout };
        let answer = timeout_at(began + timeout, socket.drive(work(diesel))).await;
        let now = Instant::now();
        self.pool.manager().timeouts.record(site, now - began, now);
        let Ok(result) = answer else {
            // The pool's other connections most likely lead to the same dead server.
            self.pool.manager().discard_open_connections();
            return Err(StoreError::unavailable(format_args!("no answer within {} s", timeout.as_secs())));
        };
        self.state = if result.is_ok() { State::Ready } else { State::Failed };
        Ok(result?)
    }

    /// See [`crate::store::Database::address`].
    pub(in crate::store) fn address(&self) -> i64 {
        self.pool.manager().database.address
    }

    fn is_pooled(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.pooled)
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        if self.state == State::Ready && !self.in_transaction {
            return;
        }
        let Some(object) = self.object.take() else { return };
        let unusable = Unusable(Some(object));
        if let (State::Running { began, timeout }, Ok(runtime)) = (self.state, tokio::runtime::Handle::try_current()) {
            runtime.spawn(unusable.end_statement(began, timeout));
        }
    }
}

/// A connection that must not be used again. It keeps its slot in the pool until this is dropped, and is then closed.
struct Unusable(Option<Object<Manager>>);

impl Unusable {
    /// Waits until the running statement has ended, or until the server's own timeouts must have ended it. Closing the
    /// connection would not end the statement, and a replacement connection would add to the server's load.
    async fn end_statement(mut self, began: Instant, timeout: Duration) {
        let Some(Connection { diesel, socket, canceller, pooled }) = self.0.as_deref_mut() else { return };
        // The server responds in order, so this empty query returns once the running statement has ended.
        let ended = socket.drive(diesel.batch_execute(""));
        if *pooled {
            _ = timeout_at(began + timeout + 2 * TIME_TO_CANCEL, ended).await;
            return;
        }
        // A cancel request that arrives before its statement has no effect, so the request is repeated.
        let keep_cancelling = async {
            loop {
                canceller.cancel().await;
                sleep(TIME_TO_CANCEL / 4).await;
            }
        };
        tokio::select! {
            _ = timeout_at((began + DEFAULT_TIMEOUT).max(Instant::now() + TIME_TO_CANCEL), ended) => {}
            () = keep_cancelling => {}
        }
    }
}

impl Drop for Unusable {
    fn drop(&mut self) {
        if let Some(object) = self.0.take() {
            // Taking the connection out of its object removes it from the pool.
            drop(Object::take(object));
        }
    }
}

/// Returns the SQL that makes the server end a statement soon after we give up on it. Behind a pooler this replaces
/// cancel requests, which can crash PgBouncer 1.18 to 1.20 and so drop the application's connections too.
fn server_timeout(timeout: Duration) -> String {
    format!("SET LOCAL statement_timeout = {}", (timeout + TIME_TO_CANCEL).as_millis())
}

fn pooled_begin() -> &'static str {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let settings = SETTINGS.iter().map(|(name, value)| format!("SET LOCAL {name} = '{value}'; "));
        let lift = lift_timeouts(Until::TransactionEnds);
        format!("{BEGIN}; {}{}; {lift}", String::from_iter(settings), server_timeout(DEFAULT_TIMEOUT))
    });
    &SQL
}
