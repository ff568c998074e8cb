//! One worker with 100,000 tenants' subscriptions, five in each repository.

mod calls;
mod restart;

use std::ops::Range;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use self::calls::SAMPLES;
use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::AtMost;
use crate::bench::receiver::{Receiver, ReceiverMode};
use crate::bench::testbed::{Backlog, Testbed};

const FEW: usize = 1000;
const PER_REPOSITORY: usize = 5;

/// A worker with many numbered subscriptions, which get no events, and one more whose latency is measured during
/// scrapes.
struct LargeTestbed {
    testbed: Testbed,
    receiver: Receiver,
}

impl LargeTestbed {
    async fn create(&self, number: usize) -> anyhow::Result<()> {
        let (id, url) = (id(number), self.receiver.url("never-called"));
        let fields = json!({ "id": id, "repository": repository(number), "url": url, "tenant": true });
        self.testbed.worker.api.subscribe(fields).await
    }

    /// Creates these subscriptions 16 at a time, and waits until they run. Returns the number of creates a second.
    async fn grow(&self, numbers: Range<usize>) -> anyhow::Result<f64> {
        let began = Instant::now();
        stream::iter(numbers.clone()).map(Ok).try_for_each_concurrent(16, |number| self.create(number)).await?;
        let rate = numbers.len() as f64 / began.elapsed().as_secs_f64();
        self.testbed.wait_until_running(numbers.end + 1).await?;
        // Autovacuum would otherwise do this in the middle of a measurement.
        self.testbed.sql.batch_execute("VACUUM ANALYZE").await?;
        self.testbed.sql.batch_execute("CHECKPOINT").await?;
        Ok(rate)
    }
}

fn id(number: usize) -> String {
    format!("hook-{number}")
}

fn repository(number: usize) -> String {
    format!("customer-{}", number / PER_REPOSITORY)
}

fn figure(what: &str, value: f64, unit: &'static str) -> Figure {
    Figure::new(format!("100,000 subscriptions: {what}"), value, unit)
}

pub async fn measure(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (mut testbed, all) = (Testbed::for_tenants(run.options).await?, run.count(100_000) as usize);
    let receiver = testbed.subscribe(Backlog { mode: ReceiverMode::TIMED, ..Backlog::new(1, 0) }).await?;
    let mut large = LargeTestbed { testbed, receiver };

    // `costs` creates the last subscriptions of each size itself, to time them one by one.
    large.grow(0..FEW - SAMPLES).await?;
    let among_few = calls::costs(&large, FEW).await?;
    let rate = large.grow(FEW..all - SAMPLES).await?;
    let among_all = calls::costs(&large, all).await?;

    let mut figures = vec![figure("creating them, 16 at a time", rate, "creates/s")];
    for ((what, few), (_, many)) in among_few.into_iter().zip(among_all) {
        figures.push(figure(what, many, "ms").against("a thousand", few).target(AtMost(2.0)));
    }
    figures.push(figure("the console's overview", calls::overview(&large.testbed).await?, "ms"));
    figures.push(figure("hookrail status", calls::status_command(&large.testbed).await?, "ms"));
    figures.extend(restart::and_scrape(&mut large, all + 1).await?);
    Ok(figures)
}
