//! How one repository, the victim, is affected while another causes trouble. `--short` changes nothing here, because a
//! tenth of the load would cause no trouble.

mod clients;
mod receivers;
mod troubles;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use rig::procfs::peak_memory;
use tokio::time::sleep;

pub use self::troubles::Trouble;
use self::troubles::Troublemaker;
use super::Run;
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::figures::{Figure, quantile};
use crate::bench::receiver::{Receiver, clock};
use crate::bench::steady::{Connections, FAILED_MS, SteadyPublisher};
use crate::bench::testbed::{Backlog, REPOSITORY, Testbed};

/// The victim's backlog. It lasts through both periods even at twice the rate of the plain drain.
const BACKLOG: u64 = 200_000;
const ALONE: Duration = Duration::from_secs(3);
const BESIDE: Duration = Duration::from_secs(5);

const HISTORY_SIZE: &str = "
    SELECT (pg_total_relation_size('hookrail.parked') + pg_total_relation_size('hookrail.attempts'))::float8 / 1048576";

pub async fn measure(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for &trouble in Trouble::value_variants() {
        if run.options.only.is_none_or(|only| only == trouble) {
            figures.extend(beside(run, trouble).await.with_context(|| format!("beside {}", trouble.name()))?);
        }
    }
    Ok(figures)
}

async fn beside(run: &Run<'_>, trouble: Trouble) -> anyhow::Result<Vec<Figure>> {
    let mut testbed = Testbed::for_tenants(run.options).await?;
    let victim = Victim::prepare(&mut testbed, trouble).await?;
    let troublemaker = Troublemaker::prepare(&testbed, trouble).await?;
    testbed.resume_in_a_new_worker().await?;
    victim.receiver.wait_for_at_least(1).await?;
    let alone = victim.observe(&testbed, ALONE).await?;

    let history_size = async || anyhow::Ok(testbed.sql.query_one(HISTORY_SIZE, &[]).await?.get::<_, f64>(0));
    let (size_before, lines_before) = (history_size().await?, testbed.worker.log().lines);
    let troubled = tokio::select! {
        observed = victim.observe(&testbed, BESIDE) => observed?,
        ended = troublemaker.cause(testbed.worker.api.address) => { ended?; bail!("the trouble ended early") }
    };
    troublemaker.check_that_it_happened()?;

    let figure = |what, value, unit| Figure::new(format!("Beside {}: {what}", trouble.name()), value, unit);
    let mut figures = vec![
        figure("deliveries", troubled.rate, "events/s").against("its rate alone", alone.rate).target(AtLeast(0.5)),
        figure("publish, p99", troubled.publish_p99, "ms").target(AtMost(100.0)),
        figure("peak memory", peak_memory(testbed.worker.id())?, "MiB").target(AtMost(200.0)),
    ];
    if trouble == Trouble::Parking {
        figures.push(figure("growth of parked events and attempts", history_size().await? - size_before, "MiB"));
        figures.push(figure("log", (testbed.worker.log().lines - lines_before) as f64, "lines"));
    }
    Ok(figures)
}

/// One subscription that drains a backlog, and a publisher with a token of its own.
struct Victim {
    receiver: Receiver,
    token: String,
    connections: Connections,
}

struct Observed {
    /// Deliveries a second.
    rate: f64,
    /// In milliseconds.
    publish_p99: f64,
}

impl Victim {
    /// Creates the victim's subscription and its backlog, and leaves the subscription paused.
    async fn prepare(testbed: &mut Testbed, trouble: Trouble) -> anyhow::Result<Self> {
        let backlog = Backlog::new(1, BACKLOG);
        let receiver = testbed.subscribe(backlog).await?;
        testbed.publish_paused(backlog).await?;
        let connections = match trouble {
            Trouble::IdleConnections => Connections::NewForEachCall,
            _ => Connections::Reused,
        };
        Ok(Self { receiver, token: testbed.worker.api.create_token("publish", REPOSITORY).await?, connections })
    }

    async fn observe(&self, testbed: &Testbed, period: Duration) -> anyhow::Result<Observed> {
        let publisher = SteadyPublisher::start(testbed.worker.api.address, &self.token, self.connections);
        let (before, began) = (self.receiver.wait_for_at_least(0).await?.events, clock());
        sleep(period).await;
        let (after, ended) = (self.receiver.wait_for_at_least(0).await?.events, clock());
        let calls = publisher.finish().await?.into_iter().map(|call| call.unwrap_or(FAILED_MS));
        ensure!(after < BACKLOG, "the victim's backlog ran out: make it longer");
        Ok(Observed { rate: (after - before) as f64 / (ended - began), publish_p99: quantile(calls.collect(), 0.99) })
    }
}
