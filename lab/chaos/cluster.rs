//! A primary database with a streaming replica, the failover from one to the other, and restores of older files.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rig::postgres::Server;
use rig::proxy::{Backend, NOWHERE, Proxy};
use rig::scratch::Scratch;
use rig::wait::wait_until;
use tokio::time::sleep;

use super::ledger;
use crate::common::database::Database;
use crate::traffic::Traffic;
use crate::traffic::history::Outcome;
use crate::traffic::losses::{DatabaseContents, Promotion};

/// By default, a replica that has lost its connection waits 5 s before it connects again.
const SETTINGS: &str = "wal_retrieve_retry_interval = 200ms";

pub struct Cluster {
    pub primary: Server,
    replica: Server,
    /// The port of the primary, which every client's proxy follows.
    pub backend: Backend,
    /// The proxy that carries the replication. It is paused to make the replica lag.
    replication: Proxy,
}

impl Cluster {
    pub async fn start(scratch: Arc<Scratch>) -> anyhow::Result<Self> {
        let primary = Server::start(scratch, SETTINGS).await?;
        let backend = Backend::new(primary.port.into());
        let replication = Proxy::start(backend.clone()).await?;
        Ok(Self { replica: start_replica(&primary, &replication).await?, primary, backend, replication })
    }

    /// Lets the replica catch up, pauses the replication, and waits this long.
    pub async fn lag(&self, time: Duration) -> anyhow::Result<()> {
        self.replica.catch_up_with(&self.primary).await?;
        self.replication.pause();
        sleep(time).await;
        Ok(())
    }

    /// Makes the replica lag so that a promotion loses two things: the sequence of an SQL event that the replica does
    /// have, and a later commit that was acknowledged.
    pub async fn lag_with_losses(&self, traffic: &Traffic, time: Duration) -> anyhow::Result<()> {
        // While this lock is held, events stay in the inbox.
        let holder = Database::at(self.primary.port).connect().await?;
        holder.batch_execute("BEGIN; LOCK TABLE hookrail.events IN SHARE MODE").await?;
        wait_for_sql_commit(traffic).await?;
        self.lag(Duration::ZERO).await?;
        holder.batch_execute("ROLLBACK").await?;
        tokio::join!(wait_for_sql_commit(traffic), sleep(time)).0
    }

    /// Crashes the primary, promotes the replica, sends all clients to it, and starts a new replica of it.
    pub async fn fail_over(&mut self, traffic: &Traffic) -> anyhow::Result<Promotion> {
        let crashed_at = traffic.now();
        self.backend.store(NOWHERE, Ordering::SeqCst);
        self.primary.crash().await?;
        self.replication.cut();
        self.replica.promote().await?;
        // If this came before the promotion, the data that the proxy held back could still reach the replica.
        self.replication.resume();
        self.switch_to_replica(traffic, crashed_at).await
    }

    /// Copies the primary's files, either while it runs or during a restart.
    pub async fn back_up(&mut self, is_cold: bool) -> anyhow::Result<Server> {
        if !is_cold {
            return self.primary.base_backup(self.primary.port, &["--no-manifest"]).await;
        }
        self.primary.stop().await?;
        let copy = self.primary.copy_files().await?;
        self.primary.resume().await?;
        Ok(copy)
    }

    /// Stops the primary, and starts `backup` at the address that the clients know. The workers stopped at `since`.
    pub async fn restore(&mut self, backup: Server, traffic: &Traffic, since: Duration) -> anyhow::Result<Promotion> {
        self.backend.store(NOWHERE, Ordering::SeqCst);
        self.primary.stop().await?;
        discard(std::mem::replace(&mut self.replica, backup)).await?;
        self.replica.resume().await?;
        let sql = Database::at(self.replica.port).connect().await?;
        // A copied slot has no replica, and would keep all WAL.
        sql.batch_execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await?;
        // A real restore takes longer than a lease. This saves waiting for those in the backup to end.
        sql.batch_execute("UPDATE hookrail.workers SET heartbeat_at = heartbeat_at - interval '15 s'").await?;
        Ok(Promotion { is_restore: true, ..self.switch_to_replica(traffic, since).await? })
    }

    /// Sends all clients to the server in `self.replica`, which accepts writes, and starts a new replica of it.
    async fn switch_to_replica(&mut self, traffic: &Traffic, outage_began: Duration) -> anyhow::Result<Promotion> {
        let kept = contents(&self.replica).await?;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.backend.store(self.primary.port, Ordering::SeqCst);
        let outage = outage_began..=traffic.now();

        // No client is sent to the old primary again. It runs only to show what it had committed.
        let mut old = std::mem::replace(&mut self.replica, start_replica(&self.primary, &self.replication).await?);
        old.resume().await?;
        let committed = contents(&old).await?;
        discard(old).await?;
        Ok(Promotion::between(committed, kept, outage))
    }
}

/// Removing a server's files on this thread would hold up the publishers, the receivers and the proxies.
async fn discard(server: Server) -> anyhow::Result<()> {
    Ok(tokio::task::spawn_blocking(move || drop(server)).await?)
}

async fn start_replica(primary: &Server, replication: &Proxy) -> anyhow::Result<Server> {
    // The slot keeps the WAL that the replica still needs when the primary recovers from a crash.
    let slot = format!("--slot=replica_{}", rand::random::<u32>());
    primary.start_replica(replication.port, &["--create-slot", &slot, "--no-manifest"]).await
}

/// Waits for the commit of a transaction that has not begun yet.
pub async fn wait_for_sql_commit(traffic: &Traffic) -> anyhow::Result<()> {
    let earlier = traffic.history.borrow().publishes.len();
    wait_until("a publisher to commit", async || {
        let later = &traffic.history.borrow().publishes[earlier..];
        Ok(later.iter().any(|publish| publish.by_sql && matches!(publish.outcome, Outcome::Acknowledged(_))))
    })
    .await
}

async fn contents(server: &Server) -> anyhow::Result<DatabaseContents> {
    ledger::contents(Database::at(server.port)).await
}
