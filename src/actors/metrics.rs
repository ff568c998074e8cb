//! Counts what the other actors report, and answers scrapes.
//!
//! A subscription's gauges are read from the database, so they are true right after a restart, and
//! only its owner shows them, so workers' metrics add up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message};
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, Opts, TextEncoder};

use super::address::{Reply, start_work};
use super::crash;
use super::health::Problem;
use super::kind::ActorKind;
use super::messages::MetricsMessage;
use super::system::System;
use super::trouble::Trouble;
use crate::clock;
use crate::model::progress::State;
use crate::model::subscription::Maker;
use crate::model::time::Timestamp;
use crate::store::leases::LEASE;
use crate::store::status::{self, Status};
use crate::store::storage::{self, Usage};

/// Well within Prometheus's usual 10 s.
const DATABASE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct MetricsActor {
    system: Arc<System>,
    /// The subscriptions as last read. They are shown while the database is away, so that no alert ends by that.
    owned: Vec<Status>,
    usage: Option<Usage>,
    read_at: Instant,
    scrapes: Vec<Reply<String>>,
}

impl Actor for MetricsActor {
    type Context = Context<Self>;
}

impl Handler<MetricsMessage> for MetricsActor {
    type Result = ();

    fn handle(&mut self, message: MetricsMessage, ctx: &mut Context<Self>) {
        let system = self.system.clone();
        match message {
            MetricsMessage::Published(events) => system.meters.count_published(events),
            MetricsMessage::Attempted { succeeded, duration } => {
                crash::point(ActorKind::Metrics);
                system.meters.count_attempt(succeeded, duration);
            }
            MetricsMessage::Scrape(reply) => {
                self.scrapes.push(reply);
                if self.scrapes.len() == 1 {
                    start_work(self, ctx, async move { read_database(&system).await });
                }
            }
        }
    }
}

/// `None` means that the database did not answer.
#[derive(Default, Message)]
#[rtype("()")]
struct DatabaseRead {
    owned: Option<Vec<Status>>,
    usage: Option<Usage>,
}

async fn read_database(system: &System) -> DatabaseRead {
    let mut read = DatabaseRead::default();
    let both = async {
        let conn = &mut system.pools.shared.get().await?;
        read.owned = Some(status::owned_by(conn, system.worker).await?);
        let cutoff = system.settings.event_retention.map(|kept| clock::now() - kept);
        storage::usage(conn, cutoff).await.map(|usage| read.usage = Some(usage))
    };
    _ = tokio::time::timeout(DATABASE_PATIENCE, both).await;
    read
}

impl Handler<DatabaseRead> for MetricsActor {
    type Result = ();

    fn handle(&mut self, DatabaseRead { owned, usage }: DatabaseRead, _: &mut Context<Self>) {
        self.usage = usage.or(self.usage.take());
        if let Some(owned) = owned {
            (self.owned, self.read_at) = (owned, Instant::now());
        }
        let text = self.render().map_err(|error| Trouble::Internal(error.to_string()));
        self.scrapes.drain(..).for_each(|reply| _ = reply.send(text.clone()));
    }
}

type Reading = fn(&Status, Timestamp) -> f64;

const GAUGES: [(&str, &str, Reading); 7] = [
    ("arkvory_webhook_failing", "1 while the subscription is failing or disabled.", |status, _| {
        matches!(status.progress.state(status.detached), State::Failing | State::Disabled).into()
    }),
    ("arkvory_webhook_last_success_timestamp_seconds", "When it last got a 2xx; 0 if never.", |status, _| {
        status.progress.last_success_at.map_or(0.0, |at| at.0.timestamp_millis() as f64 / 1000.0)
    }),
    ("hookrail_backlog_events", "Events that it is not done with.", |status, _| status.backlog as f64),
    ("hookrail_backlog_age_seconds", "Age of the first event after its cursor.", |status, now| {
        status.next.map_or(0.0, |(_, at)| now.since(at).as_secs_f64())
    }),
    ("hookrail_parked_events", "Events that it moved past without a 2xx.", |status, _| status.parked as f64),
    ("hookrail_tenant_subscription", "1 if it is a tenant's.", |status, _| (status.maker == Maker::Tenant).into()),
    ("hookrail_subscription_paused", "1 while it is paused.", |status, _| {
        (status.progress.state(status.detached) == State::Paused).into()
    }),
];

/// These are about the database, so every worker shows the same.
fn storage_gauges(Usage { sizes, holders }: &Usage, now: Timestamp) -> prometheus::Result<Vec<GaugeVec>> {
    let bytes = GaugeVec::new(Opts::new("hookrail_storage_bytes", "What it takes on disk, with indexes."), &["kind"])?;
    for (kind, size) in [("events", sizes.events), ("history", sizes.history), ("parked", sizes.parked)] {
        bytes.with_label_values(&[kind]).set(size as f64);
    }
    let help = "Age of the oldest event that is past its retention, and kept for this subscription.";
    let held = GaugeVec::new(Opts::new("hookrail_retention_held_seconds", help), &["subscription", "repository"])?;
    for holder in holders {
        let labels = [holder.id.as_str(), holder.repository.as_str()];
        held.with_label_values(&labels).set(now.since(holder.stamped_at).as_secs_f64());
    }
    Ok(vec![bytes, held])
}

impl MetricsActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), owned: Vec::new(), usage: None, read_at: Instant::now(), scrapes: Vec::new() }
    }

    fn health_gauges(&self) -> prometheus::Result<[Box<dyn Collector>; 3]> {
        let problems = self.system.problems();
        let database =
            Gauge::new("hookrail_database_up", "1 while this worker can publish to and deliver from the database.")?;
        database.set((!problems.iter().any(|problem| problem.makes_database_unusable())).into());
        let held = Gauge::new("hookrail_held", "1 while nothing is sent, because the database may be a copy.")?;
        held.set(problems.contains(&Problem::Held).into());
        let each =
            GaugeVec::new(Opts::new("hookrail_problem", "1 while /healthz reports this problem."), &["problem"])?;
        for name in Problem::KINDS.map(Problem::name) {
            each.with_label_values(&[name]).set(problems.iter().any(|problem| problem.name() == name).into());
        }
        Ok([Box::new(database), Box::new(held), Box::new(each)])
    }

    fn render(&self) -> prometheus::Result<String> {
        let (encoder, now) = (TextEncoder::new(), clock::now());
        let mut text = encoder.encode_to_string(&self.system.meters.registry.gather())?;
        for collector in self.health_gauges()? {
            encoder.encode_utf8(&collector.collect(), &mut text)?;
        }
        for gauge in self.usage.as_ref().map_or(Ok(Vec::new()), |usage| storage_gauges(usage, now))? {
            let families = Vec::from_iter(gauge.collect().into_iter().filter(|it| !it.get_metric().is_empty()));
            encoder.encode_utf8(&families, &mut text)?;
        }
        // Past the lease another worker may show the same backlogs, and those are added up.
        let is_shown = |name: &str| {
            self.read_at.elapsed() < LEASE || !name.starts_with("hookrail_backlog") && name != "hookrail_parked_events"
        };
        for (name, help, reading) in GAUGES.into_iter().filter(|(name, ..)| !self.owned.is_empty() && is_shown(name)) {
            let gauge = GaugeVec::new(Opts::new(name, help), &["subscription", "repository"])?;
            for status in &self.owned {
                gauge.with_label_values(&[status.id.as_str(), status.repository.as_str()]).set(reading(status, now));
            }
            encoder.encode_utf8(&gauge.collect(), &mut text)?;
        }
        Ok(text)
    }
}
