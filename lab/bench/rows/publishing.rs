//! How fast many publishers get their events in.

use std::time::{Duration, Instant};

use awc::http::Method;
use futures_util::future::try_join_all;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::AtLeast;
use crate::bench::receiver::clock;
use crate::bench::stand::{Backlog, EVENT_BYTES, REPOSITORY, Stand, data, event, publish_statement};
use crate::rig::wait_until;

const PUBLISHERS: u64 = 16;

pub async fn http(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let bare = run.bare_rate(1).await?;
    let mut stand = run.stand().await?;
    let receiver = stand.subscribe(Backlog::new(1, 0)).await?;
    let (each, event) = (run.count(1500), event(EVENT_BYTES));
    let began = clock();
    try_join_all((0..PUBLISHERS).map(async |_| {
        for _ in 0..each {
            stand.worker.api.publish(REPOSITORY, event.clone()).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    let tally = receiver.exactly(PUBLISHERS * each).await?;
    let figure =
        Figure::new("16 HTTP publishers, end to end", tally.events as f64 / (tally.last_at - began), "events/s");
    Ok(vec![figure.against("the bare loop", bare).target(AtLeast(0.13))])
}

pub async fn sql(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (stand, period) = (run.stand().await?, run.seconds(4));
    stand
        .sql
        .batch_execute("CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data text)")
        .await?;
    let inserted = commits(&stand, "INSERT INTO plain (data) VALUES ($1)", period).await?;
    let published = commits(&stand, &publish_statement(), period).await?;
    let changes = format!("/repositories/{REPOSITORY}/changes?limit=1");
    wait_until("every commit to be in the feed", async || {
        Ok(stand.worker.api.call(Method::GET, &changes, String::new()).await?["head"] == published.to_string().as_str())
    })
    .await?;
    let rate = |commits| commits as f64 / period.as_secs_f64();
    let figure = Figure::new("16 SQL publishers", rate(published), "commits/s");
    Ok(vec![figure.against("a plain insert", rate(inserted)).target(AtLeast(0.5))])
}

/// How often the publishers together commit a statement in the period.
async fn commits(stand: &Stand, statement: &str, period: Duration) -> anyhow::Result<u64> {
    let clients = try_join_all((0..PUBLISHERS).map(|_| stand.site.database.connect())).await?;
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
