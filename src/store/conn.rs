//! A connection with deadlines. One whose statement failed, hung or was abandoned is never used again,
//! so it can hold no lock and give no stale answer.

use std::panic::Location;
use std::sync::LazyLock;
use std::time::Duration;

use deadpool::managed::{self, Object};
use diesel::QueryResult;
use diesel_async::methods::{ExecuteDsl, LoadQuery};
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use tokio::time::{Instant, sleep, timeout_at};

use super::connect::Connection;
use super::error::{Result, StoreError};
use super::manager::{Manager, Purpose};
use super::patience::{LONGEST, Site, USUAL};
use super::session::SETTINGS;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Our transactions record decisions, which must survive a crash whatever the database's default.
const DURABLY: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// A server that has not acted on a cancel request by then is taken for dead.
const TIME_TO_CANCEL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// The server may still be working on a statement.
    Running {
        began: Instant,
        patience: Duration,
    },
    Failed,
}

pub struct Conn {
    /// None only while this is dropped.
    object: Option<Object<Manager>>,
    pool: managed::Pool<Manager>,
    state: State,
    in_transaction: bool,
    least_patience: Duration,
    kept: Option<Box<dyn Send + Sync>>,
}

/// A query whose rows can be read as `T`.
pub(super) trait Rows<'q, T>: LoadQuery<'q, AsyncPgConnection, T> + RunQueryDsl<AsyncPgConnection> + 'q {}

impl<'q, T, Q: LoadQuery<'q, AsyncPgConnection, T> + RunQueryDsl<AsyncPgConnection> + 'q> Rows<'q, T> for Q {}

impl Conn {
    pub(super) fn new(object: Object<Manager>, pool: managed::Pool<Manager>) -> Self {
        Self {
            object: Some(object),
            pool,
            state: State::Ready,
            in_transaction: false,
            least_patience: USUAL,
            kept: None,
        }
    }

    /// `guard` is dropped with it.
    pub fn keeping(mut self, guard: impl Send + Sync + 'static) -> Self {
        self.kept = Some(Box::new(guard));
        self
    }

    /// For work that nobody waits for, and that must finish however slow it is.
    pub fn patiently(&mut self) -> &mut Self {
        self.least_patience = LONGEST;
        self
    }

    /// Gives the connection up, because its answers cannot be trusted.
    pub(super) fn distrust(&mut self, reason: &str) -> StoreError {
        self.state = State::Failed;
        StoreError::unavailable(reason)
    }

    #[track_caller]
    pub(super) fn all<'q, T: Send>(&mut self, query: impl Rows<'q, T>) -> impl Future<Output = Result<Vec<T>>> {
        self.statement(Location::caller(), async |diesel| query.load(diesel).await)
    }

    #[track_caller]
    pub(super) fn optional<'q, T: Send>(&mut self, query: impl Rows<'q, T>) -> impl Future<Output = Result<Option<T>>> {
        let rows = self.all(query);
        async { Ok(rows.await?.pop()) }
    }

    #[track_caller]
    pub(super) fn one<'q, T: Send>(&mut self, query: impl Rows<'q, T>) -> impl Future<Output = Result<T>> {
        let row = self.optional(query);
        async { row.await?.ok_or_else(|| StoreError::unreadable("a row is missing")) }
    }

    /// Returns how many rows the statement touched.
    #[track_caller]
    pub(super) fn execute(&mut self, query: impl ExecuteDsl<AsyncPgConnection>) -> impl Future<Output = Result<usize>> {
        self.statement(Location::caller(), async |diesel| ExecuteDsl::execute(query, diesel).await)
    }

    /// Statements that may take as long as they need, within a transaction.
    pub(super) async fn script(&mut self, sql: &str) -> Result<()> {
        const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
        let script = format!("SET LOCAL statement_timeout = 0; {sql}");
        self.guarded(Location::caller(), FOR_EVER, async |diesel| diesel.batch_execute(&script).await).await
    }

    /// Commits if `work` succeeds.
    pub async fn transaction<T, E: From<StoreError>>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.within("COMMIT", work).await
    }

    /// Finds out whether `work` succeeds, and keeps nothing of it.
    pub async fn rehearse<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within("ROLLBACK", work).await
    }

    async fn within<T, E: From<StoreError>>(
        &mut self,
        end: &str,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = format!("{}; {DURABLY}", if self.is_pooled() { pooled_begin() } else { BEGIN });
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

    /// Behind a pooler, a statement outside a transaction gets one, to carry our settings.
    async fn statement<T>(
        &mut self,
        site: Site,
        work: impl AsyncFnOnce(&mut AsyncPgConnection) -> QueryResult<T>,
    ) -> Result<T> {
        let (wrap, manager) = (self.is_pooled() && !self.in_transaction, self.pool.manager());
        let commit = match manager.purpose {
            Purpose::Worker | Purpose::Command => "COMMIT",
            Purpose::AsyncCommit => "SET LOCAL synchronous_commit = off; COMMIT",
        };
        let patience = manager.patience.with(site).max(self.least_patience);
        let longer_timeout = (self.is_pooled() && patience > USUAL).then(|| server_timeout(patience));
        self.guarded(site, patience, async |diesel| {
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

    async fn guarded<T>(
        &mut self,
        site: Site,
        patience: Duration,
        work: impl AsyncFnOnce(&mut AsyncPgConnection) -> QueryResult<T>,
    ) -> Result<T> {
        let Some(object) = self.object.as_mut().filter(|_| self.state == State::Ready) else {
            return Err(StoreError::unavailable("an earlier statement on the connection failed"));
        };
        let (Connection { diesel, socket, .. }, began) = (&mut **object, Instant::now());
        self.state = State::Running { began, patience };
        let answer = timeout_at(began + patience, socket.carry(work(diesel))).await;
        let now = Instant::now();
        self.pool.manager().patience.note(site, now - began, now);
        let Ok(result) = answer else {
            // The idle ones most likely lead to the same dead server.
            self.pool.manager().distrust_open_connections();
            return Err(StoreError::unavailable(format_args!("no answer within {} s", patience.as_secs())));
        };
        self.state = if result.is_ok() { State::Ready } else { State::Failed };
        Ok(result?)
    }

    fn is_pooled(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.pooled)
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        let Some(object) = self.object.take_if(|_| self.state != State::Ready || self.in_transaction) else { return };
        let unusable = Unusable(Some(object));
        if let (State::Running { began, patience }, Ok(runtime)) = (self.state, tokio::runtime::Handle::try_current()) {
            runtime.spawn(unusable.end_statement(began, patience));
        }
    }
}

/// A connection that keeps its place in the pool until this is dropped, and is then closed.
struct Unusable(Option<Object<Manager>>);

impl Unusable {
    /// Closing a connection does not end its statement, and a new one would add to the server's load. So this
    /// waits until the statement has ended, or until the server's own timeouts must have ended it.
    async fn end_statement(mut self, began: Instant, patience: Duration) {
        let Some(Connection { diesel, socket, canceller, pooled }) = self.0.as_deref_mut() else { return };
        // The server answers in order, so this is answered when the statement has ended.
        let ended = socket.carry(diesel.batch_execute(""));
        if *pooled {
            return drop(timeout_at(began + patience + 2 * TIME_TO_CANCEL, ended).await);
        }
        // A request that overtakes its statement does nothing, so it is repeated.
        let keep_cancelling = async {
            loop {
                canceller.cancel().await;
                sleep(TIME_TO_CANCEL / 4).await;
            }
        };
        tokio::select! {
            _ = timeout_at((began + USUAL).max(Instant::now() + TIME_TO_CANCEL), ended) => {}
            () = keep_cancelling => {}
        }
    }
}

impl Drop for Unusable {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// Behind a pooler the server ends a statement that we give up, and we send no cancel request. Those can
/// crash PgBouncer 1.18 to 1.20, and take the application's connections with it.
fn server_timeout(patience: Duration) -> String {
    format!("SET LOCAL statement_timeout = {}", (patience + TIME_TO_CANCEL).as_millis())
}

fn pooled_begin() -> &'static str {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let settings = SETTINGS.iter().map(|(name, value)| format!("SET LOCAL {name} = '{value}'; "));
        format!("{BEGIN}; {}{}", String::from_iter(settings), server_timeout(USUAL))
    });
    &SQL
}
