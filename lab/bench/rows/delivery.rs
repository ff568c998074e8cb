//! How fast a backlog drains.

use std::time::Duration;

use serde_json::json;

use super::Run;
use crate::bench::delay::DelayRelay;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::receiver::ReceiverMode;
use crate::bench::testbed::{ACTION, Backlog, Drained};

const PLAIN_BACKLOG: u64 = 100_000;

/// Gives 100 subscriptions a history of `$1` attempts each.
const FILL_HISTORY: &str = "
    INSERT INTO hookrail.attempts (subscription, write, successes, sequence, at, duration_ms, status, action)
    SELECT key, n, n, n, now(), 1, 204, $2 FROM generate_series(1, $1::bigint) n, hookrail.subscriptions
    WHERE repository = 'past'";

async fn plain(run: &mut Run<'_>) -> anyhow::Result<Drained> {
    match run.plain_drain {
        Some(drained) => Ok(drained),
        None => {
            let drained = run.testbed().await?.drain(Backlog::new(1, run.count(PLAIN_BACKLOG))).await?;
            Ok(*run.plain_drain.insert(drained))
        }
    }
}

pub async fn one(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let figure = Figure::new("Drain, 1 subscription", plain(run).await?.rate, "events/s");
    Ok(vec![figure.against("the bare loop", run.bare_rate(1).await?).target(AtLeast(0.2))])
}

pub async fn sixteen(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let drained = run.testbed().await?.drain(Backlog::new(16, run.count(12_000))).await?;
    let figure = Figure::new("Drain, 16 subscriptions", drained.rate, "events/s");
    Ok(vec![figure.against("16 bare loops", run.bare_rate(16).await?).target(AtLeast(0.35))])
}

pub async fn batched(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let drained =
        run.testbed().await?.drain(Backlog { batch: Some(100), ..Backlog::new(1, run.count(200_000)) }).await?;
    let figure = Figure::new("Drain, 1 subscription, batch 100", drained.rate, "events/s");
    Ok(vec![figure.against("the bare loop", run.bare_rate(1).await?).target(AtLeast(3.0))])
}

pub async fn slow(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mode = ReceiverMode::SLOW;
    let drained = run.testbed().await?.drain(Backlog { mode, ..Backlog::new(100, run.count(150)) }).await?;
    // The time ends when the last request arrives, so the 50 ms for its response are added here.
    let events = 100.0 * run.count(150) as f64;
    let figure = Figure::new("100 receivers that take 50 ms", events / (events / drained.rate + 0.05), "events/s");
    Ok(vec![figure.against("what is possible", 2000.0).target(AtLeast(0.9))])
}

/// The clock stops at the last arrival, so the rate is that of the slowest subscription.
pub async fn far_database(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let rate_of_each = async |subscriptions| {
        let mut testbed = run.testbed().await?;
        let relay = DelayRelay::start(testbed.config.database.port, Duration::from_millis(1))?;
        // The drain starts a new worker, which connects through the relay.
        testbed.config.database.port = relay.address.port();
        anyhow::Ok(testbed.drain(Backlog::new(subscriptions, run.count(1200))).await?.rate / subscriptions as f64)
    };
    let (alone, together) = (rate_of_each(1).await?, rate_of_each(8).await?);
    let figure = Figure::new("2 ms to the database, each of 8 subscriptions", together, "events/s");
    Ok(vec![figure.against("one alone", alone).target(AtLeast(0.8))])
}

pub async fn tenfold(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (plain, events) = (plain(run).await?, run.count(PLAIN_BACKLOG));
    let mut testbed = run.testbed().await?;
    let long_backlog = testbed.drain(Backlog { timed: events, ..Backlog::new(1, 10 * events) }).await?;

    // That backlog is now the feed's history. As many attempts are added to it.
    for _ in 0..100 {
        testbed.worker.api.subscribe(json!({ "repository": "past", "url": "http://127.0.0.1/never-called" })).await?;
    }
    testbed.sql.execute(FILL_HISTORY, &[&(events / 10).cast_signed(), &ACTION]).await?;
    let long_history = testbed.drain(Backlog::new(1, events)).await?;

    let compare = |(work, drained): (&str, Drained)| {
        let memory = Figure::new(format!("{work}, peak memory"), drained.peak_memory, "MiB");
        [
            Figure::new(work, drained.rate, "events/s").against("the plain drain", plain.rate).target(AtLeast(0.85)),
            memory.against("the plain drain", plain.peak_memory).target(AtMost(1.15)),
        ]
    };
    Ok([("Ten times the backlog", long_backlog), ("Ten times the history", long_history)]
        .into_iter()
        .flat_map(compare)
        .collect())
}
