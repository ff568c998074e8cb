//! How long a restart of the worker takes, and how much a scrape of its metrics delays a delivery.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::anyhow;
use futures_util::TryStreamExt;
use rig::procfs::peak_memory;
use rig::wait::WAIT_LIMIT;
use tokio::time::timeout;

use super::{LargeTestbed, figure};
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::figures::{Figure, quantile};
use crate::bench::steady::{Connections, FAILED_MS, SteadyPublisher};

const SCRAPES: usize = 3;
const BACKLOG_GAUGE: &[u8] = b"hookrail_backlog_events{";

pub async fn and_scrape(
    LargeTestbed { testbed, receiver }: &mut LargeTestbed,
    subscriptions: usize,
) -> anyhow::Result<Vec<Figure>> {
    let began = Instant::now();
    testbed.stop_worker().await?;
    let (stop, began) = (began.elapsed().as_secs_f64(), Instant::now());
    testbed.worker = testbed.config.start().await?;
    testbed.wait_until_running(subscriptions).await?;
    let start = began.elapsed().as_secs_f64();

    let metrics = testbed.worker.metrics;
    let publisher = SteadyPublisher::start(testbed.worker.api.address, &testbed.config.token, Connections::Reused);
    let (mut times, mut fewest) = (Vec::new(), usize::MAX);
    for _ in 0..SCRAPES {
        let began = Instant::now();
        fewest = fewest.min(timeout(WAIT_LIMIT, count_backlog_gauges(metrics)).await.unwrap_or(Ok(0))?);
        times.push(began.elapsed().as_secs_f64());
    }
    let calls = publisher.finish().await?;
    let arrivals = receiver.wait_for_at_least(calls.iter().flatten().count() as u64).await?.latencies;
    let floor = if calls.contains(&None) { FAILED_MS } else { 0.0 };
    let longest = arrivals.iter().map(|seconds| seconds * 1000.0).fold(floor, f64::max);

    let gauges = figure("backlog gauges in a scrape", fewest as f64, "lines");
    Ok(vec![
        figure("stop", stop, "s"),
        figure("start", start, "s").target(AtMost(5.0)),
        figure("a scrape", quantile(times, 0.5), "s"),
        gauges.against("the subscriptions", subscriptions as f64).target(AtLeast(1.0)),
        figure("publish to arrival during scrapes, longest", longest, "ms").target(AtMost(50.0)),
        figure("peak memory", peak_memory(testbed.worker.id())?, "MiB").target(AtMost(400.0)),
    ])
}

/// Reads `/metrics` as a stream. An error page has no gauges, and so counts as none.
async fn count_backlog_gauges(address: SocketAddr) -> anyhow::Result<usize> {
    let request = awc::Client::builder().disable_timeout().finish().get(format!("http://{address}/metrics"));
    let mut response = request.send().await.map_err(|error| anyhow!("/metrics: {error}"))?;
    let (mut unread, mut count) = (Vec::new(), 0);
    while let Some(chunk) = response.try_next().await? {
        unread.extend_from_slice(&chunk);
        let whole_lines = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        count +=
            unread[..whole_lines].split(|byte| *byte == b'\n').filter(|line| line.starts_with(BACKLOG_GAUGE)).count();
        unread.drain(..whole_lines);
    }
    Ok(count)
}
