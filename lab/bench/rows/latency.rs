//! From the moment before an event is published to its arrival.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Run;
use crate::bench::figures::Target::AtMost;
use crate::bench::figures::{Figure, quantile};
use crate::bench::receiver::{Manner, Receiver};
use crate::bench::stand::{Backlog, EVENT_BYTES, REPOSITORY, Stand, data, event, publish_statement};

const SPACING: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Way {
    Http,
    Sql,
}

/// Publishes 50 a second, and returns the latencies in milliseconds.
async fn sample(stand: &Stand, receiver: &Receiver, way: Way, events: u64) -> anyhow::Result<Vec<f64>> {
    let (before, began) = (receiver.reach(0).await?.events, Instant::now());
    let statement = stand.sql.prepare(&publish_statement()).await?;
    for number in 0..events {
        // Anywhere in its 20 ms, so that publishing does not fall into step with the worker's poll.
        sleep_until(began + SPACING.mul_f64(number as f64 + rand::random::<f64>())).await;
        match way {
            Way::Http => _ = stand.worker.api.publish(REPOSITORY, event(EVENT_BYTES)).await?,
            Way::Sql => _ = stand.sql.execute(&statement, &[&data(EVENT_BYTES)]).await?,
        }
    }
    // Asking for the tally must not compete with the last event.
    sleep(5 * SPACING).await;
    let tally = receiver.exactly(before + events).await?;
    Ok(tally.latencies[before as usize..].iter().map(|seconds| seconds * 1000.0).collect())
}

fn milliseconds(work: &str, latencies: &[f64], share: f64) -> Figure {
    Figure::new(work, quantile(latencies.to_vec(), share), "ms")
}

pub async fn steady(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut stand = run.stand().await?;
    let receiver = stand.subscribe(Backlog { manner: Manner::TIMED, ..Backlog::new(1, 0) }).await?;
    let http = sample(&stand, &receiver, Way::Http, run.count(400)).await?;
    let sql = sample(&stand, &receiver, Way::Sql, run.count(300)).await?;
    Ok(vec![
        milliseconds("HTTP publish to arrival, median", &http, 0.5).target(AtMost(2.0)),
        milliseconds("HTTP publish to arrival, p99", &http, 0.99).target(AtMost(5.0)),
        milliseconds("SQL publish to arrival, median", &sql, 0.5),
        milliseconds("SQL publish to arrival, p99", &sql, 0.99).target(AtMost(50.0)),
    ])
}

/// One event a run, which is held to the bound for the slowest of the steady ones.
pub async fn after_quiet(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    // A worker each, so that neither event wakes anything for the other.
    let mut stands = Vec::new();
    for (way, name, bound) in [(Way::Http, "HTTP", 5.0), (Way::Sql, "SQL", 50.0)] {
        let mut stand = run.stand().await?;
        let receiver = stand.subscribe(Backlog { manner: Manner::TIMED, ..Backlog::new(1, 0) }).await?;
        sample(&stand, &receiver, way, 10).await?;
        stands.push((stand, receiver, way, name, bound));
    }
    sleep(run.seconds(60)).await;
    let mut figures = Vec::new();
    for (stand, receiver, way, name, bound) in &stands {
        let first = sample(stand, receiver, *way, 1).await?[0];
        let work = format!("{name} publish to arrival, first after a quiet minute");
        figures.push(Figure::new(work, first, "ms").target(AtMost(*bound)));
    }
    Ok(figures)
}

pub async fn with_old_transaction(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut stand = run.stand().await?;
    let old = stand.site.database.connect().await?;
    old.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()").await?;

    let (events, thousand) = (run.count(1_000_000), publish_statement() + " FROM generate_series(1, 1000)");
    let bulk = stand.subscribe(Backlog { batch: Some(1000), ..Backlog::new(1, 0) }).await?;
    for _ in 0..events / 1000 {
        stand.sql.execute(&thousand, &[&data(EVENT_BYTES)]).await?;
    }
    bulk.exactly(events).await?;
    stand.sql.batch_execute("CHECKPOINT").await?;

    let receiver = stand.subscribe(Backlog { manner: Manner::TIMED, ..Backlog::new(1, 0) }).await?;
    let latencies = sample(&stand, &receiver, Way::Sql, run.count(300)).await?;
    old.batch_execute("COMMIT").await?;
    Ok(vec![milliseconds("SQL publish to arrival, old transaction, p99", &latencies, 0.99).target(AtMost(50.0))])
}
