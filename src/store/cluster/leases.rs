//! The table of workers, and their leases on subscriptions.
//!
//! A lease holds while its worker's row exists, so one heartbeat renews all of a worker's leases. Every change of owner
//! raises the subscription's epoch, and must run in [`super::manage`].

use std::time::Duration;

use diesel::dsl::{exists, not};
use diesel::pg::Pg;
use diesel::prelude::*;
use diesel::sql_types::{Binary, Bool, Nullable, Text};

use super::changes;
use crate::model::cluster::continuity::ServerStartId;
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::cluster::silence::LastHeartbeat;
use crate::model::time::Timestamp;
use crate::store::access::key_check;
use crate::store::access::seal::Sealer;
use crate::store::db::advisory_lock;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Statement, column, sql_file};
use crate::store::error::{Result, StoreError};
use crate::store::rows::KeyRow;
use crate::store::schema::{
    ago, current_server_start, declarations, last_heartbeat, meta, progress, statement_timestamp, workers,
};
use crate::store::types::{SubscriptionKey, interval};

/// A worker that sends no heartbeat for this long is given no more subscriptions.
const NO_NEW_WORK_AFTER: Duration = Duration::from_secs(4);

pub struct NewWorker<'a> {
    pub id: WorkerId,
    pub root: Option<&'a str>,
    pub sealer: Option<&'a Sealer>,
}

fn key_ids(sealer: Option<&Sealer>) -> Vec<i64> {
    sealer.map(Sealer::key_ids).unwrap_or_default()
}

/// Fails if the database has restarted or changed since the examination that returned `server_start`.
pub async fn require_server_start(conn: &mut Conn, server_start: &ServerStartId) -> Result<()> {
    let same = current_server_start::view.filter(current_server_start::id.eq(&server_start.0));
    let is_current = conn.one(diesel::select(exists(same))).await?;
    if is_current { Ok(()) } else { Err(StoreError::restarted()) }
}

/// Registers a worker, with no leases. An earlier row with the same id is removed. With `take_root`, so is any worker
/// that ran on the same root: it must be dead, since this one holds the root's lock.
pub async fn join(conn: &mut Conn, worker: NewWorker<'_>, server_start: &ServerStartId, take_root: bool) -> Result<()> {
    // The new row counts as a heartbeat. A heartbeat before `hookrail.examine` has run would make an old backup look
    // recent.
    require_server_start(conn, server_start).await?;
    if let Some(sealer) = worker.sealer {
        key_check::adopt_key_in_use(conn, sealer).await?;
    }
    let had_root = workers::root.eq(worker.root.filter(|_| take_root));
    remove(conn, workers::id.eq(worker.id).or(had_root.assume_not_null())).await?;
    let last_deletion: i64 = conn.one(meta::table.find(true).select(meta::last_deletion)).await?;
    let row = (
        workers::id.eq(worker.id),
        workers::root.eq(worker.root),
        workers::deletions_seen.eq(last_deletion),
        workers::has_key.eq(worker.sealer.is_some()),
        workers::key_ids.eq(key_ids(worker.sealer)),
    );
    conn.execute(diesel::insert_into(workers::table).values(row)).await.map(drop)
}

/// Marks a worker as leaving, so that it is given no more subscriptions.
pub async fn begin_leaving(conn: &mut Conn, worker: WorkerId) -> Result<()> {
    conn.execute(diesel::update(workers::table.find(worker)).set(workers::leaving.eq(true))).await.map(drop)
}

pub async fn leave(conn: &mut Conn, worker: WorkerId) -> Result<()> {
    remove(conn, workers::id.eq(worker)).await
}

/// Removes the workers whose lease has run out, unless they have sent another heartbeat since.
pub async fn reap(conn: &mut Conn, expired: &[LastHeartbeat]) -> Result<()> {
    let (ids, times): (Vec<_>, Vec<_>) = expired.iter().copied().unzip();
    remove(conn, workers::id.eq_any(ids).and(workers::heartbeat_at.eq_any(times))).await
}

/// Removes workers and frees their subscriptions. The time of the last heartbeat is kept in `meta`.
async fn remove(conn: &mut Conn, which: impl BoxableExpression<workers::table, Pg, SqlType = Bool>) -> Result<()> {
    conn.execute(diesel::update(meta::table.find(true)).set(meta::last_heartbeat_at.eq(last_heartbeat()))).await?;
    let which: Box<dyn BoxableExpression<workers::table, Pg, SqlType = Bool>> = Box::new(which);
    let gone: Vec<WorkerId> = conn.all(workers::table.filter(which).select(workers::id).for_update()).await?;
    let theirs = declarations::table.filter(declarations::worker.eq_any(&gone));
    let mut changed = conn.all(diesel::delete(theirs).returning(declarations::subscription)).await?;
    conn.execute(diesel::delete(workers::table.filter(workers::id.eq_any(&gone)))).await?;
    let freed: Vec<KeyRow> = conn.all(sql_file!("leases/free_orphans.sql")).await?;
    changed.extend(column(&freed, |row| row.subscription));
    changes::note(conn, &changed).await
}

#[derive(Clone, PartialEq, Eq, Queryable)]
pub struct Peer {
    pub id: WorkerId,
    pub has_key: bool,
    /// Whether its heartbeat is recent and it is not leaving.
    pub takes_work: bool,
}

/// The workers, as of one statement.
pub struct Roll {
    pub peers: Vec<Peer>,
    pub heartbeats: Vec<LastHeartbeat>,
    /// `None` if there is no worker.
    pub database_time: Option<Timestamp>,
}

pub async fn roll(conn: &mut Conn) -> Result<Roll> {
    let takes_work = not(workers::leaving.or(workers::heartbeat_at.lt(ago(interval(NO_NEW_WORK_AFTER)))));
    let columns = ((workers::id, workers::has_key, takes_work), workers::heartbeat_at, statement_timestamp());
    let rows: Vec<(Peer, Timestamp, Timestamp)> = conn.all(workers::table.select(columns).order(workers::id)).await?;
    Ok(Roll {
        heartbeats: column(&rows, |(peer, at, _)| (peer.id, *at)),
        database_time: rows.first().map(|(.., now)| *now),
        peers: rows.into_iter().map(|(peer, ..)| peer).collect(),
    })
}

pub enum Heartbeat {
    /// `obstacle` describes a table lock, if any, that keeps events from being published or delivered.
    Renewed { obstacle: Option<String> },
    /// The worker's leases have been taken from it.
    Lost,
    /// Nothing was renewed, because the database has restarted since the worker last examined it.
    Stale,
}

/// Renews the leases, and makes `sealer` use the key that the database uses.
pub async fn heartbeat(
    conn: &mut Conn,
    worker: WorkerId,
    server_start: &ServerStartId,
    sealer: Option<&Sealer>,
    deletions_seen: i64,
) -> Result<Heartbeat> {
    #[derive(QueryableByName)]
    struct Row {
        #[diesel(sql_type = Text)]
        outcome: String,
        #[diesel(sql_type = Nullable<Text>)]
        obstacle: Option<String>,
        #[diesel(sql_type = Nullable<Binary>)]
        key_check: Option<Vec<u8>>,
    }
    let sql = "SELECT * FROM hookrail.heartbeat(worker => $1, server_start => $2, keys => $3, deletions => $4)";
    let row: Row = conn.one(Statement(sql, &[&worker, &server_start.0, &key_ids(sealer), &deletions_seen])).await?;
    if let (Some(sealer), Some(check)) = (sealer, &row.key_check) {
        key_check::follow(sealer, check);
    }
    match row.outcome.as_str() {
        "renewed" => Ok(Heartbeat::Renewed { obstacle: row.obstacle }),
        "lost" => Ok(Heartbeat::Lost),
        "stale" => Ok(Heartbeat::Stale),
        other => Err(StoreError::unreadable(format_args!("a heartbeat's outcome is {other:?}"))),
    }
}

/// Ends the sessions that hold one of our locks for a client that is frozen or cut off.
pub async fn end_stuck_sessions(conn: &mut Conn) -> Result<()> {
    conn.execute(sql_file!("leases/end_stuck_sessions.sql", advisory_lock::NAMESPACE)).await.map(drop)
}

/// Makes `worker` the owner of those of `keys` that have none.
pub async fn claim(conn: &mut Conn, worker: WorkerId, keys: &[SubscriptionKey]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let free = progress::table
        .filter(progress::subscription.eq_any(keys).and(progress::owner.is_null()))
        .filter(exists(workers::table.find(worker)));
    let change = (progress::owner.eq(worker), progress::epoch.eq(progress::epoch + 1));
    conn.execute(diesel::update(free).set(change)).await?;
    changes::note(conn, keys).await
}

pub async fn release(conn: &mut Conn, worker: WorkerId, keys: &[SubscriptionKey]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let owned = progress::table.filter(progress::subscription.eq_any(keys).and(progress::owner.eq(worker)));
    let change = (progress::owner.eq(None::<WorkerId>), progress::epoch.eq(progress::epoch + 1));
    conn.execute(diesel::update(owned).set(change)).await?;
    changes::note(conn, keys).await
}
