//! A primary database with a streaming replica, and the failover from one to the other.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rig::postgres::Server;
use rig::proxy::{Backend, NOWHERE, Proxy};
use rig::scratch::Scratch;
use rig::wait::wait_until;
use tokio::time::sleep;
use tokio_postgres::Row;

use crate::common::database::Database;
use crate::traffic::Traffic;
use crate::traffic::history::{DatabaseContents, Outcome, Promotion};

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
        let kept = contents(&self.replica).await?;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.backend.store(self.primary.port, Ordering::SeqCst);
        let outage = crashed_at..=traffic.now();

        // No client is sent to the old primary again. It runs only to show what it had committed.
        let mut old = std::mem::replace(&mut self.replica, start_replica(&self.primary, &self.replication).await?);
        old.resume().await?;
        let committed = contents(&old).await?;
        // Removing its files on this thread would hold up the publishers, the receivers and the proxies.
        tokio::task::spawn_blocking(move || drop(old)).await?;
        Ok(Promotion::between(committed, kept, outage))
    }
}

async fn start_replica(primary: &Server, replication: &Proxy) -> anyhow::Result<Server> {
    // The slot keeps the WAL that the replica still needs when the primary recovers from a crash.
    let slot = format!("--slot=replica_{}", rand::random::<u32>());
    primary.start_replica(replication.port, &["--create-slot", &slot, "--no-manifest"]).await
}

/// Waits for the commit of a transaction that has not begun yet.
async fn wait_for_sql_commit(traffic: &Traffic) -> anyhow::Result<()> {
    let earlier = traffic.history.borrow().publishes.len();
    wait_until("a publisher to commit", async || {
        let later = &traffic.history.borrow().publishes[earlier..];
        Ok(later.iter().any(|publish| publish.by_sql && matches!(publish.outcome, Outcome::Acknowledged(_))))
    })
    .await
}

async fn contents(server: &Server) -> anyhow::Result<DatabaseContents> {
    let client = Database::at(server.port).connect().await?;
    // A publish's number is the first number in its data. A subscription's number follows the `s` of its id.
    let publish = "substring(data FROM '[0-9]+')::bigint";
    let events = format!("SELECT {publish}, sequence FROM hookrail.events WHERE repository <> 'hookrail'");
    let inbox = format!("SELECT {publish} FROM hookrail.inbox WHERE repository <> 'hookrail'");
    let cursors = "SELECT substr(s.id, 2)::bigint, p.cursor
                   FROM hookrail.subscriptions s JOIN hookrail.progress p ON p.subscription = s.key";
    let number = |row: &Row| row.get::<_, i64>(0) as usize;
    let pair = |row: &Row| (number(row), row.get::<_, i64>(1).cast_unsigned());
    Ok(DatabaseContents {
        sequences: client.query(&events, &[]).await?.iter().map(pair).collect(),
        inbox: client.query(&inbox, &[]).await?.iter().map(number).collect(),
        cursors: client.query(cursors, &[]).await?.iter().map(pair).collect(),
    })
}
