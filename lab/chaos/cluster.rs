//! A primary database with a streaming replica, and the failover from one to the other.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;

use super::proxy::{Proxy, Route};
use crate::rig::postgres::{Database, Postgres};
use crate::rig::scratch::Scratch;
use crate::rig::wait_until;
use crate::traffic::Stage;
use crate::traffic::history::{Contents, Fate, Promotion};

pub struct Cluster {
    pub primary: Postgres,
    replica: Postgres,
    /// Every client finds the primary by this.
    pub route: Route,
    /// Carries the replication, and is stalled to make the replica lag.
    link: Proxy,
}

impl Cluster {
    pub async fn start(scratch: Rc<Scratch>) -> anyhow::Result<Self> {
        let primary = Postgres::start(scratch).await?;
        let route = Route::new(Some(primary.database.address).into());
        let link = Proxy::to(route.clone()).await?;
        Ok(Self { replica: primary.replicate(link.address).await?, primary, route, link })
    }

    /// Lets the replica catch up, and then gives it nothing more for this long.
    pub async fn lag(&self, time: Duration) -> anyhow::Result<()> {
        let position = "SELECT pg_current_wal_flush_lsn()::text";
        let written: String = self.primary.database.connect().await?.query_one(position, &[]).await?.get(0);
        let replica = self.replica.database.connect().await?;
        let arrived = format!("SELECT (pg_last_wal_receive_lsn() >= '{written}') IS TRUE");
        wait_until("the replica to catch up", async || Ok(replica.query_one(&arrived, &[]).await?.get(0))).await?;
        self.link.stall(true);
        sleep(time).await;
        Ok(())
    }

    /// Leaves the replica with an SQL event but not its sequence, and without a later acknowledged commit.
    pub async fn lag_with_losses(&self, stage: &Stage, time: Duration) -> anyhow::Result<()> {
        // While this lock is held, events stay in the inbox.
        let holder = self.primary.database.connect().await?;
        holder.batch_execute("BEGIN; LOCK TABLE hookrail.events IN SHARE MODE").await?;
        wait_for_sql_commit(stage).await?;
        self.lag(Duration::ZERO).await?;
        holder.batch_execute("ROLLBACK").await?;
        tokio::join!(wait_for_sql_commit(stage), sleep(time)).0
    }

    /// Crashes the primary, sends all clients to the promoted replica, and makes a replica of that.
    pub async fn fail_over(&mut self, stage: &Stage) -> anyhow::Result<Promotion> {
        let crashed_at = stage.now();
        self.route.set(None);
        self.primary.crash().await?;
        self.link.cut();
        self.replica.promote().await?;
        // Any earlier, and what the link had held back could still reach the replica.
        self.link.stall(false);
        let kept = contents(&self.replica.database).await?;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.route.set(Some(self.primary.database.address));
        let outage = crashed_at..=stage.now();

        // No client is sent to the old primary again. It runs only to show what it had committed.
        let mut old = std::mem::replace(&mut self.replica, self.primary.replicate(self.link.address).await?);
        old.recover().await?;
        let committed = contents(&old.database).await?;
        old.remove().await?;
        Ok(Promotion::between(committed, kept, outage))
    }
}

/// Waits for the commit of a transaction that has not begun yet.
async fn wait_for_sql_commit(stage: &Stage) -> anyhow::Result<()> {
    let earlier = stage.history.borrow().publishes.len();
    wait_until("a publisher to commit", async || {
        let later = &stage.history.borrow().publishes[earlier..];
        Ok(later.iter().any(|publish| publish.by_sql && matches!(publish.fate, Fate::Acknowledged(_))))
    })
    .await
}

async fn contents(database: &Database) -> anyhow::Result<Contents> {
    let client = database.connect().await?;
    // The number of a publish is the first in its data, and that of a subscription follows the `s` of its id.
    let publish = "substring(data FROM '[0-9]+')::bigint";
    let events = format!("SELECT {publish}, sequence FROM hookrail.events WHERE repository <> 'hookrail'");
    let inbox = format!("SELECT {publish} FROM hookrail.inbox WHERE repository <> 'hookrail'");
    let cursors = "SELECT substr(s.id, 2)::bigint, p.cursor
                   FROM hookrail.subscriptions s JOIN hookrail.progress p ON p.subscription = s.key";
    let number = |row: &Row| row.get::<_, i64>(0) as usize;
    let pair = |row: &Row| (number(row), row.get::<_, i64>(1).cast_unsigned());
    Ok(Contents {
        sequences: client.query(&events, &[]).await?.iter().map(pair).collect(),
        inbox: client.query(&inbox, &[]).await?.iter().map(number).collect(),
        cursors: client.query(cursors, &[]).await?.iter().map(pair).collect(),
    })
}
