//! What a worker costs in memory, and when it has nothing to do.

use std::time::{Duration, Instant};

use rig::procfs::peak_memory;
use serde_json::json;
use tokio::time::sleep;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::AtMost;
use crate::bench::machine::processor_time;
use crate::bench::receiver::{Manner, Receiver};
use crate::bench::stand::Backlog;

const IDLE_SUBSCRIPTIONS: usize = 10_000;

pub async fn memory(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut stand = run.stand().await?;
    let _receiver = stand.subscribe(Backlog::new(1, 0)).await?;
    sleep(Duration::from_secs(2)).await;
    let idle = peak_memory(stand.worker.id())?;
    let large = stand.drain(Backlog { event_bytes: 1 << 20, ..Backlog::new(4, run.count(250)) }).await?;
    Ok(vec![
        Figure::new("Peak memory, idle", idle, "MiB").target(AtMost(20.0)),
        Figure::new("Peak memory, 4 subscriptions draining 1 MiB events", large.peak_memory, "MiB")
            .target(AtMost(150.0)),
    ])
}

/// Each on a repository of its own, from a file that the database has not seen before.
pub async fn idle(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut stand = run.stand().await?;
    let receiver = Receiver::start(&stand.site.scratch, Manner::default()).await?;
    stand.stop_worker().await?;
    let ids = (0..IDLE_SUBSCRIPTIONS).map(|number| format!("idle-{number}"));
    stand.site.declare(ids.map(|id| json!({ "id": id, "repository": id, "url": receiver.url(&id) })).collect())?;

    let began = Instant::now();
    stand.worker = stand.site.start().await?;
    stand.await_running(IDLE_SUBSCRIPTIONS).await?;
    let start = began.elapsed().as_secs_f64();

    sleep(Duration::from_secs(3)).await;
    let (processes, period) = ([stand.worker.id(), stand.postgres.id()?], run.seconds(10));
    let before = processor_time(&processes)?;
    sleep(period).await;
    let busy = 100.0 * (processor_time(&processes)? - before) / period.as_secs_f64();
    receiver.exactly(0).await?;
    Ok(vec![
        Figure::new("10,000 subscriptions, start", start, "s").target(AtMost(5.0)),
        Figure::new("10,000 subscriptions, idle worker and database", busy, "% of a core").target(AtMost(3.0)),
        Figure::new("10,000 subscriptions, peak memory", peak_memory(processes[0])?, "MiB").target(AtMost(200.0)),
    ])
}
