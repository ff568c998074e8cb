//! Workers, and which of them runs what. A lease holds while its worker's row exists, so a worker
//! needs one heartbeat for all of them. Every change of owner raises the epoch, and runs within
//! [`super::manage`].

use std::time::Duration;

use super::statement::{Row, signed};
use super::{Conn, Key, Result};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::sharing::WorkerId;

/// After this much silence a worker's subscriptions are taken from it.
pub const LEASE: Duration = Duration::from_secs(15);
/// After this much it is given no more.
const SUSPECT: Duration = Duration::from_secs(4);

/// Enters a worker with no leases. Whoever had its id or, if one is given, its root is dead.
pub async fn join(conn: &mut Conn, worker: WorkerId, root: Option<&str>, take_root: bool, has_key: bool) -> Result<()> {
    let sql = "DELETE FROM hookrail.workers WHERE id = $1 OR (root = $2 AND $3)";
    conn.run(sql, &[&worker, &root, &take_root]).await?;
    free_orphans(conn).await?;
    conn.run("INSERT INTO hookrail.workers (id, root, has_key) VALUES ($1, $2, $3)", &[&worker, &root, &has_key]).await
}

/// From now on it is given nothing.
pub async fn begin_leaving(conn: &mut Conn, worker: WorkerId) -> Result<()> {
    conn.run("UPDATE hookrail.workers SET leaving = true WHERE id = $1", &[&worker]).await
}

pub async fn leave(conn: &mut Conn, worker: WorkerId) -> Result<()> {
    conn.run("DELETE FROM hookrail.workers WHERE id = $1", &[&worker]).await?;
    free_orphans(conn).await
}

/// Removes the workers whose lease has run out.
pub async fn reap(conn: &mut Conn) -> Result<()> {
    let sql = "DELETE FROM hookrail.workers WHERE alive_at < clock_timestamp() - $1 * interval '1 millisecond'";
    conn.run(sql, &[&signed(LEASE.as_millis())]).await?;
    free_orphans(conn).await
}

async fn free_orphans(conn: &mut Conn) -> Result<()> {
    let sql = "UPDATE hookrail.progress SET owner = NULL, epoch = epoch + 1 WHERE subscription = ANY (ARRAY(
                   SELECT key FROM hookrail.subscriptions, hookrail.progress_of(key)
                   WHERE owner IS NOT NULL AND owner NOT IN (SELECT id FROM hookrail.workers)))";
    conn.run(sql, &[]).await
}

#[derive(Clone, PartialEq, Eq)]
pub struct Peer {
    pub id: WorkerId,
    pub has_key: bool,
    /// It is heard from, and not leaving.
    pub takes_work: bool,
    pub expired: bool,
}

pub async fn peers(conn: &mut Conn) -> Result<Vec<Peer>> {
    let sql = "SELECT id, has_key, NOT leaving AND alive_at > now() - $1 * interval '1 millisecond' AS takes_work,
                      alive_at < now() - $2 * interval '1 millisecond' AS expired
               FROM hookrail.workers ORDER BY id";
    conn.all(sql, &[&signed(SUSPECT.as_millis()), &signed(LEASE.as_millis())], |row| {
        let (id, has_key) = (row.get("id")?, row.get("has_key")?);
        Ok(Peer { id, has_key, takes_work: row.get("takes_work")?, expired: row.get("expired")? })
    })
    .await
}

/// Renews a worker's leases, unless they have been taken from it. The commit is durable, or a
/// crash of the database could end them earlier than the worker believes.
pub async fn heartbeat(conn: &mut Conn, worker: WorkerId) -> Result<bool> {
    let sql = "UPDATE hookrail.workers SET alive_at = clock_timestamp() WHERE id = $1
               RETURNING CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END";
    conn.any(sql, &[&worker]).await
}

/// Ends the sessions that hold one of our locks while they wait for a client that is frozen or cut
/// off in mid-statement. No timeout of PostgreSQL's covers that.
pub async fn end_stuck_sessions(conn: &mut Conn) -> Result<()> {
    let sql = "
        SELECT pg_terminate_backend(a.pid) FROM pg_stat_get_activity(NULL) a
        WHERE CASE WHEN a.state = 'active' AND a.wait_event_type = 'Client' AND a.query_start < now() - interval '4 s'
                        AND pg_get_userbyid(a.usesysid) = current_user
              THEN EXISTS (
                  SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                  WHERE l.pid = a.pid AND d.datname = current_database() AND (l.classid = 1752133483
                     OR l.relation IN ('hookrail.meta'::regclass, 'hookrail.progress'::regclass) AND l.mode LIKE 'Row%'))
              END";
    conn.run(sql, &[]).await
}

/// A subscription, as far as sharing goes.
pub struct Entry {
    pub key: Key,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub owner: Option<WorkerId>,
    /// Differs after any change that its owner must read.
    pub stamp: i64,
    /// None for one that the API made.
    pub declared_by: Option<Vec<WorkerId>>,
    pub detached: bool,
}

pub async fn survey(conn: &mut Conn) -> Result<Vec<Entry>> {
    let sql = "SELECT key, id, repository, owner, epoch + revision AS stamp, detached_at IS NOT NULL AS detached,
                      CASE WHEN maker = 'file' THEN ARRAY(SELECT worker FROM hookrail.declarations WHERE subscription = key) END AS declared_by
               FROM hookrail.subscriptions, hookrail.progress_of(key) ORDER BY key";
    let read = |row: &Row| {
        Ok(Entry {
            key: row.get("key")?,
            id: row.get("id")?,
            repository: row.get("repository")?,
            owner: row.get("owner")?,
            stamp: row.get("stamp")?,
            declared_by: row.get("declared_by")?,
            detached: row.get("detached")?,
        })
    };
    conn.all(sql, &[], read).await
}

/// Takes those of these that have no owner.
pub async fn claim(conn: &mut Conn, worker: WorkerId, keys: &[Key]) -> Result<()> {
    let sql = "UPDATE hookrail.progress SET owner = $1, epoch = epoch + 1
               WHERE subscription = ANY ($2) AND owner IS NULL AND EXISTS (SELECT FROM hookrail.workers WHERE id = $1)";
    conn.run(sql, &[&worker, &keys]).await
}

pub async fn release(conn: &mut Conn, worker: WorkerId, keys: &[Key]) -> Result<()> {
    let sql =
        "UPDATE hookrail.progress SET owner = NULL, epoch = epoch + 1 WHERE subscription = ANY ($2) AND owner = $1";
    conn.run(sql, &[&worker, &keys]).await
}
