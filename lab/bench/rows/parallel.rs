//! How fast one subscription with the order `key` delivers in parallel.

use rig::procfs::peak_memory;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::keys::KeyDistribution;
use crate::bench::receiver::{ReceiverMode, clock};
use crate::bench::testbed::{ACTION, Backlog, Drained, REPOSITORY};

/// The most requests a second that one unit of concurrency can make to a receiver that takes 50 ms.
const MAX_RATE_PER_SLOT: f64 = 20.0;

/// A backlog that takes ten seconds at the highest possible rate. With `KeyDistribution::HalfOn`, as many events again
/// have that key, and are not timed.
fn slow_backlog(run: &Run<'_>, concurrency: u32, keys: KeyDistribution) -> Backlog {
    let timed = run.count(200 * u64::from(concurrency));
    let events = if matches!(keys, KeyDistribution::HalfOn(_)) { 2 * timed } else { timed };
    Backlog { timed, keys, concurrency: Some(concurrency), mode: ReceiverMode::SLOW, ..Backlog::new(1, events) }
}

/// The time ends when the last request arrives, so the 50 ms for its response are added here.
fn slow_rate(backlog: Backlog, drained: Drained) -> f64 {
    let events = backlog.timed as f64;
    events / (events / drained.rate + 0.05)
}

fn slow_figure(work: String, backlog: Backlog, drained: Drained, share: f64) -> Figure {
    let possible = MAX_RATE_PER_SLOT * f64::from(backlog.concurrency.unwrap_or(1));
    Figure::new(work, slow_rate(backlog, drained), "events/s")
        .against("what is possible", possible)
        .target(AtLeast(share))
}

pub async fn slow(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (keys, remark, share) in [
        (KeyDistribution::Even, "", 0.9),
        (KeyDistribution::HalfOn(KeyDistribution::BUSY), ", half on one key: the others", 0.72),
    ] {
        for concurrency in [100, 500] {
            let backlog = slow_backlog(run, concurrency, keys);
            let drained = run.testbed().await?.drain(backlog).await?;
            figures.push(slow_figure(
                format!("By key, 50 ms, concurrency {concurrency}{remark}"),
                backlog,
                drained,
                share,
            ));
        }
    }
    Ok(figures)
}

/// The time includes the 500 TLS handshakes.
pub async fn over_tls(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let backlog = slow_backlog(run, 500, KeyDistribution::Even);
    let plain = run.testbed().await?.drain(backlog).await?;
    let encrypted = run
        .testbed()
        .await?
        .drain(Backlog { mode: ReceiverMode { tls: true, ..ReceiverMode::SLOW }, ..backlog })
        .await?;
    let figure = Figure::new("By key, 50 ms, concurrency 500, over TLS", slow_rate(backlog, encrypted), "events/s");
    Ok(vec![figure.against("plain HTTP", slow_rate(backlog, plain)).target(AtLeast(0.9))])
}

pub async fn behind_a_stuck_key(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (backlog, stuck) = (
        slow_backlog(run, 500, KeyDistribution::HalfOn(KeyDistribution::STUCK)),
        KeyDistribution::AllOn(KeyDistribution::STUCK),
    );
    let plain = run.testbed().await?.drain(backlog).await?;

    let mut testbed = run.testbed().await?;
    let receiver = testbed.subscribe(backlog).await?;
    testbed.publish_paused(Backlog { events: run.count(1_000_000), keys: stuck, ..backlog }).await?;
    testbed.publish_paused(Backlog { events: 1, keys: KeyDistribution::Even, ..backlog }).await?;
    let began = testbed.resume_in_a_new_worker().await?;
    let passed_after = receiver.wait_for_exactly(1).await?.last_at - began;
    let passing_memory = peak_memory(testbed.worker.id())?;

    testbed.stop_worker().await?;
    testbed.sql.batch_execute(&format!("SELECT hookrail.publish('{REPOSITORY}', '{ACTION}', key => 'k0')")).await?;
    let began = clock();
    testbed.worker = testbed.config.start().await?;
    let restarted_after = receiver.wait_for_exactly(2).await?.last_at - began;

    let drained = testbed.drain_to(&receiver, backlog, 2).await?;
    let work = "A million events behind a stuck key";
    let memory = Figure::new(format!("{work}, peak memory"), drained.peak_memory.max(passing_memory), "MiB");
    Ok(vec![
        slow_figure(format!("{work}: the others"), backlog, drained, 0.72),
        memory.against("a tenth as many", plain.peak_memory).target(AtMost(1.15)),
        Figure::new(format!("{work}, first scan past them"), passed_after, "s"),
        Figure::new(format!("{work}, restart to delivery"), restarted_after, "s").target(AtMost(2.0)),
    ])
}

pub async fn loopback(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (keys, remark, target) in [(KeyDistribution::Even, "", Some(0.4)), (KeyDistribution::Few, ", 40 keys", None)] {
        let backlog = Backlog { keys, concurrency: Some(64), ..Backlog::new(1, run.count(300_000)) };
        let figure = Figure::new(
            format!("By key, concurrency 64{remark}"),
            run.testbed().await?.drain(backlog).await?.rate,
            "events/s",
        );
        let figure = figure.against("16 bare loops", run.bare_rate(16).await?);
        figures.push(target.into_iter().fold(figure, |figure, share| figure.target(AtLeast(share))));
    }
    Ok(figures)
}
