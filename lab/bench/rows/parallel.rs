//! One subscription in the order `key`.

use rig::procfs::peak_memory;

use super::Run;
use crate::bench::figures::Figure;
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::keys::Keys;
use crate::bench::receiver::{Manner, clock};
use crate::bench::stand::{ACTION, Backlog, Drained, REPOSITORY};

const POSSIBLE_PER_SLOT: f64 = 20.0;

/// Ten seconds' worth of the ordinary keys' events. With `Keys::HalfOn`, as many again are on that key.
fn slow_backlog(run: &Run<'_>, concurrency: u32, keys: Keys) -> Backlog {
    let timed = run.count(200 * u64::from(concurrency));
    let events = if matches!(keys, Keys::HalfOn(_)) { 2 * timed } else { timed };
    Backlog { timed, keys, concurrency: Some(concurrency), manner: Manner::SLOW, ..Backlog::new(1, events) }
}

/// The clock stops as the last request arrives, so its answer is added here.
fn slow_rate(backlog: Backlog, drained: Drained) -> f64 {
    let events = backlog.timed as f64;
    events / (events / drained.rate + 0.05)
}

fn slow_figure(work: String, backlog: Backlog, drained: Drained, share: f64) -> Figure {
    let possible = POSSIBLE_PER_SLOT * f64::from(backlog.concurrency.unwrap_or(1));
    Figure::new(work, slow_rate(backlog, drained), "events/s")
        .against("what is possible", possible)
        .target(AtLeast(share))
}

pub async fn slow(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (keys, remark, share) in
        [(Keys::Even, "", 0.9), (Keys::HalfOn(Keys::BUSY), ", half on one key: the others", 0.72)]
    {
        for concurrency in [100, 500] {
            let backlog = slow_backlog(run, concurrency, keys);
            let drained = run.stand().await?.drain(backlog).await?;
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

/// Its 500 handshakes are timed too.
pub async fn over_tls(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let backlog = slow_backlog(run, 500, Keys::Even);
    let plain = run.stand().await?.drain(backlog).await?;
    let encrypted =
        run.stand().await?.drain(Backlog { manner: Manner { tls: true, ..Manner::SLOW }, ..backlog }).await?;
    let figure = Figure::new("By key, 50 ms, concurrency 500, over TLS", slow_rate(backlog, encrypted), "events/s");
    Ok(vec![figure.against("plain HTTP", slow_rate(backlog, plain)).target(AtLeast(0.9))])
}

pub async fn behind_a_stuck_key(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (backlog, stuck) = (slow_backlog(run, 500, Keys::HalfOn(Keys::STUCK)), Keys::AllOn(Keys::STUCK));
    let plain = run.stand().await?.drain(backlog).await?;

    let mut stand = run.stand().await?;
    let receiver = stand.subscribe(backlog).await?;
    stand.publish_paused(Backlog { events: run.count(1_000_000), keys: stuck, ..backlog }).await?;
    stand.publish_paused(Backlog { events: 1, keys: Keys::Even, ..backlog }).await?;
    let began = stand.resume_in_a_new_worker().await?;
    let passed_after = receiver.exactly(1).await?.last_at - began;
    let passing_memory = peak_memory(stand.worker.id())?;

    stand.stop_worker().await?;
    stand.sql.batch_execute(&format!("SELECT hookrail.publish('{REPOSITORY}', '{ACTION}', key => 'k0')")).await?;
    let began = clock();
    stand.worker = stand.site.start().await?;
    let restarted_after = receiver.exactly(2).await?.last_at - began;

    let drained = stand.drain_to(&receiver, backlog, 2).await?;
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
    for (keys, remark, target) in [(Keys::Even, "", Some(0.4)), (Keys::Few, ", 40 keys", None)] {
        let backlog = Backlog { keys, concurrency: Some(64), ..Backlog::new(1, run.count(300_000)) };
        let figure = Figure::new(
            format!("By key, concurrency 64{remark}"),
            run.stand().await?.drain(backlog).await?.rate,
            "events/s",
        );
        let figure = figure.against("16 bare loops", run.bare_rate(16).await?);
        figures.push(target.into_iter().fold(figure, |figure, share| figure.target(AtLeast(share))));
    }
    Ok(figures)
}
