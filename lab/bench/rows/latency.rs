//! The latency from just before an event is published until it arrives.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Run;
use crate::bench::figures::Target::AtMost;
use crate::bench::figures::{Figure, quantile};
use crate::bench::receiver::{Receiver, ReceiverMode};
use crate::bench::testbed::{Backlog, EVENT_BYTES, REPOSITORY, Testbed, data, event, publish_statement};

const SPACING: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum PublishVia {
    Http,
    Sql,
}

/// Publishes 50 events a second, and returns their latencies in milliseconds.
async fn sample(testbed: &Testbed, receiver: &Receiver, via: PublishVia, events: u64) -> anyhow::Result<Vec<f64>> {
    let (before, began) = (receiver.wait_for_at_least(0).await?.events, Instant::now());
    let statement = testbed.sql.prepare(&publish_statement()).await?;
    for number in 0..events {
        // Each event goes at a random time within its 20 ms, so that publishing does not synchronize with the worker's
        // poll.
        sleep_until(began + SPACING.mul_f64(number as f64 + rand::random::<f64>())).await;
        match via {
            PublishVia::Http => _ = testbed.worker.api.publish(REPOSITORY, event(EVENT_BYTES)).await?,
            PublishVia::Sql => _ = testbed.sql.execute(&statement, &[&data(EVENT_BYTES)]).await?,
        }
    }
    // Asking for the tally must not compete with the last event.
    sleep(5 * SPACING).await;
    let tally = receiver.wait_for_exactly(before + events).await?;
    Ok(tally.latencies[before as usize..].iter().map(|seconds| seconds * 1000.0).collect())
}

fn milliseconds(work: &str, latencies: &[f64], share: f64) -> Figure {
    Figure::new(work, quantile(latencies.to_vec(), share), "ms")
}

pub async fn steady(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut testbed = run.testbed().await?;
    let receiver = testbed.subscribe(Backlog { mode: ReceiverMode::TIMED, ..Backlog::new(1, 0) }).await?;
    let http = sample(&testbed, &receiver, PublishVia::Http, run.count(400)).await?;
    let sql = sample(&testbed, &receiver, PublishVia::Sql, run.count(300)).await?;
    Ok(vec![
        milliseconds("HTTP publish to arrival, median", &http, 0.5).target(AtMost(2.0)),
        milliseconds("HTTP publish to arrival, p99", &http, 0.99).target(AtMost(5.0)),
        milliseconds("SQL publish to arrival, median", &sql, 0.5),
        milliseconds("SQL publish to arrival, p99", &sql, 0.99).target(AtMost(50.0)),
    ])
}

/// Times one event after a quiet minute. Its target is the same as for the p99 of [`steady`].
pub async fn after_quiet(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    // HTTP and SQL each get a worker, so that neither event wakes anything up for the other.
    let mut testbeds = Vec::new();
    for (via, name, bound) in [(PublishVia::Http, "HTTP", 5.0), (PublishVia::Sql, "SQL", 50.0)] {
        let mut testbed = run.testbed().await?;
        let receiver = testbed.subscribe(Backlog { mode: ReceiverMode::TIMED, ..Backlog::new(1, 0) }).await?;
        sample(&testbed, &receiver, via, 10).await?;
        testbeds.push((testbed, receiver, via, name, bound));
    }
    sleep(run.seconds(60)).await;
    let mut figures = Vec::new();
    for (testbed, receiver, via, name, bound) in &testbeds {
        let first = sample(testbed, receiver, *via, 1).await?[0];
        let work = format!("{name} publish to arrival, first after a quiet minute");
        figures.push(Figure::new(work, first, "ms").target(AtMost(*bound)));
    }
    Ok(figures)
}

pub async fn with_old_transaction(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut testbed = run.testbed().await?;
    let old = testbed.config.database.connect().await?;
    old.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()").await?;

    let (events, thousand) = (run.count(1_000_000), publish_statement() + " FROM generate_series(1, 1000)");
    let bulk = testbed.subscribe(Backlog { batch: Some(1000), ..Backlog::new(1, 0) }).await?;
    for _ in 0..events / 1000 {
        testbed.sql.execute(&thousand, &[&data(EVENT_BYTES)]).await?;
    }
    bulk.wait_for_exactly(events).await?;
    testbed.sql.batch_execute("CHECKPOINT").await?;

    let receiver = testbed.subscribe(Backlog { mode: ReceiverMode::TIMED, ..Backlog::new(1, 0) }).await?;
    let latencies = sample(&testbed, &receiver, PublishVia::Sql, run.count(300)).await?;
    old.batch_execute("COMMIT").await?;
    Ok(vec![milliseconds("SQL publish to arrival, old transaction, p99", &latencies, 0.99).target(AtMost(50.0))])
}
