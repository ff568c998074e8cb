//! How fast many publishers get their events in.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
use awc::http::Method;
use futures_util::future::try_join_all;
use rig::wait::wait_until;
use serde_json::json;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::AtLeast;
use crate::bench::keys::KeyDistribution;
use crate::bench::receiver::{Receiver, ReceiverMode, clock};
use crate::bench::testbed::{Backlog, EVENT_BYTES, REPOSITORY, Testbed, data, event, publish_statement, with_key};

const PUBLISHERS: u64 = 16;
const MANY_PUBLISHERS: usize = 64;
const REPOSITORIES: usize = 512;

pub async fn http(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let bare = run.bare_rate(1).await?;
    let mut testbed = run.testbed().await?;
    let receiver = testbed.subscribe(Backlog::new(1, 0)).await?;
    let (each, event) = (run.count(1500), event(EVENT_BYTES));
    let began = clock();
    try_join_all((0..PUBLISHERS).map(async |_| {
        for _ in 0..each {
            testbed.worker.api.publish(REPOSITORY, event.clone()).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    let tally = receiver.wait_for_exactly(PUBLISHERS * each).await?;
    let figure =
        Figure::new("16 HTTP publishers, end to end", tally.events as f64 / (tally.last_at - began), "events/s");
    Ok(vec![figure.against("the bare loop", bare).target(AtLeast(0.13))])
}

pub async fn http_to_slow_receivers(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (bare, events) = (run.bare_rate(1).await?, run.count(60_000));
    let figure = |remark, rate| {
        Figure::new(format!("64 HTTP publishers, 50 ms, {remark}"), rate, "events/s").against("the bare loop", bare)
    };
    Ok(vec![
        figure("by key", by_key(run, events, EVENT_BYTES).await?).target(AtLeast(0.23)),
        figure("512 repositories", by_repository(run, events).await?).target(AtLeast(0.23)),
        figure("by key, 10 KB events", by_key(run, events / 4, 10_000).await?),
    ])
}

async fn by_key(run: &Run<'_>, events: u64, event_bytes: usize) -> anyhow::Result<f64> {
    let mut testbed = run.testbed().await?;
    let like = Backlog { concurrency: Some(1000), mode: ReceiverMode::SLOW, ..Backlog::new(1, events) };
    let receiver = testbed.subscribe(like).await?;
    end_to_end(&testbed, &receiver, &[REPOSITORY.into()], Backlog { event_bytes, keys: KeyDistribution::Even, ..like })
        .await
}

async fn by_repository(run: &Run<'_>, events: u64) -> anyhow::Result<f64> {
    let testbed = run.testbed().await?;
    let receiver = Receiver::start(&testbed.config.scratch, ReceiverMode::SLOW).await?;
    let repositories = Vec::from_iter((0..REPOSITORIES).map(|number| format!("r{number}")));
    for name in &repositories {
        testbed.worker.api.subscribe(json!({ "repository": name, "url": receiver.url(name) })).await?;
    }
    testbed.wait_until_running(REPOSITORIES).await?;
    end_to_end(&testbed, &receiver, &repositories, Backlog::new(1, events)).await
}

/// Publishes single events to the repositories in turn. Returns events a second, up to the last arrival.
async fn end_to_end(
    testbed: &Testbed,
    receiver: &Receiver,
    repositories: &[String],
    load: Backlog,
) -> anyhow::Result<f64> {
    let paths = Vec::from_iter(repositories.iter().map(|name| format!("/repositories/{name}/events")));
    let (event, next, began) = (event(load.event_bytes), Cell::new(0), clock());
    try_join_all((0..MANY_PUBLISHERS).map(async |_| {
        while next.get() < load.events {
            let number = next.replace(next.get() + 1);
            let (path, body) = (&paths[number as usize % paths.len()], with_key(&event, load.keys.of(number)));
            let status = testbed.worker.api.status(Method::POST, path, body).await?;
            ensure!(status.is_success(), "{path} answered {status}");
        }
        Ok(())
    }))
    .await?;
    Ok(load.events as f64 / (receiver.wait_for_exactly(load.events).await?.last_at - began))
}

pub async fn sql(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (testbed, period) = (run.testbed().await?, run.seconds(4));
    testbed
        .sql
        .batch_execute("CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data text)")
        .await?;
    let inserted = commits(&testbed, "INSERT INTO plain (data) VALUES ($1)", period).await?;
    let published = commits(&testbed, &publish_statement(), period).await?;
    let changes = format!("/repositories/{REPOSITORY}/changes?limit=1");
    wait_until("every commit to be in the feed", async || {
        Ok(testbed.worker.api.call(Method::GET, &changes, String::new()).await?["head"]
            == published.to_string().as_str())
    })
    .await?;
    let rate = |commits| commits as f64 / period.as_secs_f64();
    let figure = Figure::new("16 SQL publishers", rate(published), "commits/s");
    Ok(vec![figure.against("a plain insert", rate(inserted)).target(AtLeast(0.5))])
}

/// Runs the statement on all publishers for the period, and returns their total number of commits.
async fn commits(testbed: &Testbed, statement: &str, period: Duration) -> anyhow::Result<u64> {
    let clients = try_join_all((0..PUBLISHERS).map(|_| testbed.config.database.connect())).await?;
    let (data, began) = (data(EVENT_BYTES), Instant::now());
    let counts = try_join_all(clients.iter().map(async |client| {
        let (statement, mut count) = (client.prepare(statement).await?, 0);
        while began.elapsed() < period {
            count += client.execute(&statement, &[&data]).await?;
        }
        anyhow::Ok(count)
    }));
    Ok(counts.await?.into_iter().sum())
}
