//! Renders the Prometheus metrics. None of this runs on the actors' thread.
//!
//! A subscription's gauges are read from the database, so they are correct right after a restart. Only the worker that
//! owns the subscription exports them, so metrics can be summed across workers.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounter, Opts, TextEncoder};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::actors::health::Problem;
use crate::actors::{System, WorkerError};
use crate::model::cluster::silence::LEASE;
use crate::model::progress::State;
use crate::model::subscription::Manager;
use crate::model::time::Timestamp;
use crate::store::delivery::gauges::{self, Gauges};
use crate::store::feed::storage::{self, Usage};
use crate::{clock, log};

/// How long a scrape waits for the database: well within Prometheus's default timeout of 10 s. A slower read continues
/// in the background, and the next scrape uses its result.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(3);
/// The result of a read that took longer than this is reused for as long as the read took, so that scrapes cannot keep
/// the database busy.
const SLOW_READ: Duration = Duration::from_secs(1);

/// The gauges as last read. They are still exported while the database is unreachable, so that an outage does not
/// resolve alerts.
#[derive(Clone)]
struct Snapshot {
    pages: Arc<[GaugePage]>,
    usage: Option<Arc<Usage>>,
    read_at: Instant,
    took: Duration,
}

/// The gauges of one page of subscriptions. They are stored compactly, because two snapshots are in memory during a
/// read.
struct GaugePage {
    /// One line for each subscription: its repository, a space and its id.
    names: Box<str>,
    /// One row for each subscription, in the order of [`GAUGES`].
    values: Box<[[f64; GAUGES.len()]]>,
}

impl GaugePage {
    fn new(rows: &[Gauges], now: Timestamp) -> Self {
        let names = String::from_iter(rows.iter().flat_map(|it| [it.repository.as_str(), " ", it.id.as_str(), "\n"]));
        Self { names: names.into(), values: rows.iter().map(|it| GAUGES.map(|gauge| (gauge.value)(it, now))).collect() }
    }

    /// Renders one gauge's samples. The `prometheus` encoder is not used, because it needs all samples of a gauge in
    /// memory. Ids and repository names have no characters that need escaping.
    fn lines(&self, gauge: usize) -> String {
        let name = GAUGES[gauge].name;
        let names = self.names.lines().filter_map(|line| line.split_once(' '));
        let mut text = String::new();
        for ((repository, id), values) in names.zip(&self.values) {
            _ = writeln!(text, r#"{name}{{repository="{repository}",subscription="{id}"}} {}"#, values[gauge]);
        }
        text
    }
}

pub struct Scraper {
    system: Arc<System>,
    latest: watch::Sender<Snapshot>,
    /// Held during a read of the database, so that only one runs at a time.
    refresh_lock: Arc<Mutex<()>>,
}

/// A gauge that each subscription has.
struct SubscriptionGauge {
    name: &'static str,
    help: &'static str,
    value: fn(&Gauges, Timestamp) -> f64,
    /// Whether queries sum it across workers.
    is_summed: bool,
}

const GAUGES: [SubscriptionGauge; 7] = [
    SubscriptionGauge {
        name: "arkvory_webhook_failing",
        help: "1 while the subscription is failing or disabled.",
        value: |it, _| matches!(it.state, State::Failing | State::Disabled).into(),
        is_summed: false,
    },
    SubscriptionGauge {
        name: "arkvory_webhook_last_success_timestamp_seconds",
        help: "When the subscription last got a 2xx; 0 if never.",
        value: |it, _| it.last_success_at.map_or(0.0, |at| at.0.timestamp_millis() as f64 / 1000.0),
        is_summed: false,
    },
    SubscriptionGauge {
        name: "hookrail_backlog_events",
        help: "Events that the subscription has yet to process.",
        value: |it, _| it.backlog as f64,
        is_summed: true,
    },
    SubscriptionGauge {
        name: "hookrail_backlog_age_seconds",
        help: "Age of the first event after the subscription's cursor.",
        value: |it, now| it.next_at.map_or(0.0, |at| now.since(at).as_secs_f64()),
        is_summed: true,
    },
    SubscriptionGauge {
        name: "hookrail_parked_events",
        help: "Events that the subscription moved past without a 2xx.",
        value: |it, _| it.parked as f64,
        is_summed: true,
    },
    SubscriptionGauge {
        name: "hookrail_tenant_subscription",
        help: "1 if a tenant owns the subscription.",
        value: |it, _| (it.manager == Manager::Tenant).into(),
        is_summed: false,
    },
    SubscriptionGauge {
        name: "hookrail_subscription_paused",
        help: "1 while the subscription is paused.",
        value: |it, _| (it.state == State::Paused).into(),
        is_summed: false,
    },
];

impl Scraper {
    pub fn new(system: Arc<System>) -> Self {
        let empty = Snapshot { pages: Arc::default(), usage: None, read_at: Instant::now(), took: Duration::ZERO };
        Self { system, latest: watch::Sender::new(empty), refresh_lock: Arc::default() }
    }

    /// Returns the metrics as lazily rendered chunks, because the whole text is 60 MB at 100,000 subscriptions.
    pub async fn scrape(&self) -> Result<impl Iterator<Item = String> + use<>, WorkerError> {
        _ = timeout(DATABASE_TIMEOUT, self.refresh()).await;
        let snapshot = self.latest.borrow().clone();
        let problems = self.system.problems();
        let now = clock::now();
        let start =
            self.worker_metrics(&snapshot, &problems, now).map_err(|error| WorkerError::Internal(error.to_string()))?;
        // After the lease has expired, another worker may export the same subscriptions. The gauges that are summed are
        // then left out, or they would count twice.
        let may_be_taken = snapshot.read_at.elapsed() >= LEASE && problems.contains(&Problem::Database);
        let shown = GAUGES.into_iter().enumerate().filter(move |(_, gauge)| !(may_be_taken && gauge.is_summed));
        let chunks = shown.flat_map(move |(gauge, SubscriptionGauge { name, help, .. })| {
            let pages = snapshot.pages.clone();
            let head = (!pages.is_empty()).then(|| format!("# HELP {name} {help}\n# TYPE {name} gauge\n"));
            head.into_iter().chain((0..pages.len()).map(move |page| pages[page].lines(gauge)))
        });
        Ok(std::iter::once(start).chain(chunks))
    }

    async fn refresh(&self) {
        let asked_at = Instant::now();
        let guard = self.refresh_lock.clone().lock_owned().await;
        let Snapshot { read_at, took, .. } = *self.latest.borrow();
        if read_at >= asked_at || (took > SLOW_READ && read_at.elapsed() < 2 * took) {
            return;
        }
        let system = self.system.clone();
        let latest = self.latest.clone();
        // The read is a task of its own, so that it goes on after a scrape has stopped waiting for it.
        let read = actix_rt::spawn(async move {
            // After an error, the last snapshot is exported again.
            _ = read_database(&system, &latest).await;
            drop(guard);
        });
        _ = read.await;
    }

    fn worker_metrics(&self, snapshot: &Snapshot, problems: &[Problem], now: Timestamp) -> prometheus::Result<String> {
        let is_up = !problems.iter().any(|problem| problem.makes_database_unusable());
        let plain = [
            gauge(
                "hookrail_database_up",
                "1 while this worker can publish to and deliver from the database.",
                is_up.into(),
            )?,
            gauge(
                "hookrail_held",
                "1 while nothing is sent, because the database may be a copy.",
                problems.contains(&Problem::CopyHold).into(),
            )?,
            gauge(
                "hookrail_gauges_age_seconds",
                "How long ago the subscriptions' gauges were read from the database.",
                snapshot.read_at.elapsed().as_secs_f64(),
            )?,
        ];
        let dropped = IntCounter::new("hookrail_log_lines_dropped_total", "Log lines that were not written.")?;
        dropped.inc_by(log::dropped_lines());
        let each =
            GaugeVec::new(Opts::new("hookrail_problem", "1 while /healthz reports this problem."), &["problem"])?;
        for name in Problem::KINDS.map(Problem::name) {
            each.with_label_values(&[name]).set(problems.iter().any(|problem| problem.name() == name).into());
        }
        let storage = snapshot.usage.as_ref().map_or(Ok(Vec::new()), |usage| storage_gauges(usage, now))?;

        let mut families = self.system.meters.registry.gather();
        families.extend(plain.iter().flat_map(Collector::collect).chain(dropped.collect()));
        families.extend(
            storage.iter().chain([&each]).flat_map(Collector::collect).filter(|it| !it.get_metric().is_empty()),
        );
        TextEncoder::new().encode_to_string(&families)
    }
}

async fn read_database(system: &System, latest: &watch::Sender<Snapshot>) -> crate::store::Result<()> {
    let read_at = Instant::now();
    let mut pages = Vec::new();
    let mut after = None;
    loop {
        // The connection is returned between pages, because the actors use this pool too.
        let rows = gauges::page(&mut system.pools.shared.get().await?, system.worker, after).await?;
        after = rows.last().map(|last| last.key);
        if !rows.is_empty() {
            pages.push(GaugePage::new(&rows, clock::now()));
        }
        if rows.len() < gauges::PAGE {
            break;
        }
    }
    latest.send_modify(|snapshot| {
        snapshot.pages = pages.into();
        snapshot.read_at = read_at;
        snapshot.took = read_at.elapsed();
    });
    let cutoff = system.settings.event_retention.map(|kept| clock::now() - kept);
    let usage = storage::usage(&mut system.pools.shared.get().await?, cutoff).await?;
    latest.send_modify(|it| it.usage = Some(Arc::new(usage)));
    Ok(())
}

/// These gauges describe the whole database, so every worker exports the same values.
fn storage_gauges(Usage { sizes, holders }: &Usage, now: Timestamp) -> prometheus::Result<Vec<GaugeVec>> {
    let bytes = GaugeVec::new(Opts::new("hookrail_storage_bytes", "Disk space used, with indexes."), &["kind"])?;
    for (kind, size) in [("events", sizes.events), ("history", sizes.history), ("parked", sizes.parked)] {
        bytes.with_label_values(&[kind]).set(size as f64);
    }
    let help = "Age of the oldest event that is past its retention, and kept for this subscription.";
    let ages = GaugeVec::new(Opts::new("hookrail_retention_held_seconds", help), &["subscription", "repository"])?;
    for holder in holders {
        let labels = [holder.id.as_str(), holder.repository.as_str()];
        ages.with_label_values(&labels).set(now.since(holder.stamped_at).as_secs_f64());
    }
    Ok(vec![bytes, ages])
}

fn gauge(name: &str, help: &str, value: f64) -> prometheus::Result<Gauge> {
    let gauge = Gauge::new(name, help)?;
    gauge.set(value);
    Ok(gauge)
}
