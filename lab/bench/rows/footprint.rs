//! How much memory a worker uses, and how much processor time when it is idle.

use std::time::{Duration, Instant};

use rig::procfs::peak_memory;
use serde_json::json;
use tokio::time::sleep;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::AtMost;
use crate::bench::machine::processor_time;
use crate::bench::receiver::{Receiver, ReceiverMode};
use crate::bench::testbed::Backlog;

const IDLE_SUBSCRIPTIONS: usize = 10_000;

pub async fn memory(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut testbed = run.testbed().await?;
    let _receiver = testbed.subscribe(Backlog::new(1, 0)).await?;
    sleep(Duration::from_secs(2)).await;
    let idle = peak_memory(testbed.worker.id())?;
    let large = testbed.drain(Backlog { event_bytes: 1 << 20, ..Backlog::new(4, run.count(250)) }).await?;
    Ok(vec![
        Figure::new("Peak memory, idle", idle, "MiB").target(AtMost(20.0)),
        Figure::new("Peak memory, 4 subscriptions draining 1 MiB events", large.peak_memory, "MiB")
            .target(AtMost(150.0)),
    ])
}

/// Starts 10,000 subscriptions from a file that the database has not seen before. Each has its own repository.
pub async fn idle(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut testbed = run.testbed().await?;
    let receiver = Receiver::start(&testbed.config.scratch, ReceiverMode::default()).await?;
    testbed.stop_worker().await?;
    let ids = (0..IDLE_SUBSCRIPTIONS).map(|number| format!("idle-{number}"));
    testbed.config.declare(ids.map(|id| json!({ "id": id, "repository": id, "url": receiver.url(&id) })).collect())?;

    let began = Instant::now();
    testbed.worker = testbed.config.start().await?;
    testbed.wait_until_running(IDLE_SUBSCRIPTIONS).await?;
    let start = began.elapsed().as_secs_f64();

    sleep(Duration::from_secs(3)).await;
    let (processes, period) = ([testbed.worker.id(), testbed.postgres.id()?], run.seconds(10));
    let before = processor_time(&processes)?;
    sleep(period).await;
    let busy = 100.0 * (processor_time(&processes)? - before) / period.as_secs_f64();
    receiver.wait_for_exactly(0).await?;
    Ok(vec![
        Figure::new("10,000 subscriptions, start", start, "s").target(AtMost(5.0)),
        Figure::new("10,000 subscriptions, idle worker and database", busy, "% of a core").target(AtMost(3.0)),
        Figure::new("10,000 subscriptions, peak memory", peak_memory(processes[0])?, "MiB").target(AtMost(200.0)),
    ])
}
