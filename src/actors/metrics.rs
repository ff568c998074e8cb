//! Counts what the other actors report, and answers scrapes.
//!
//! A subscription's gauges are read from the database, so they are true right after a restart, and
//! only its owner shows them, so workers' metrics add up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use super::health::Problem;
use super::mail::{Asked, Question, Reply};
use super::{Kind, System, Trouble, crash};
use crate::clock;
use crate::model::progress::State;
use crate::model::subscription::Maker;
use crate::model::time::Timestamp;
use crate::store::leases::LEASE;
use crate::store::status::{self, Status};

/// Well within Prometheus's usual 10 s.
const DATABASE_PATIENCE: Duration = Duration::from_secs(3);
const BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// The counters, which outlive a crash of the actor.
pub struct Meters {
    pub registry: Registry,
    successes: IntCounter,
    failures: IntCounter,
    duration: Histogram,
    published: IntCounter,
    restarts: IntCounterVec,
}

impl Meters {
    pub(super) fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let registry = Registry::new();
        let attempts = Opts::new("hookrail_attempts_total", "Requests tried, by their outcome.");
        let attempts = add(&registry, IntCounterVec::new(attempts, &["outcome"])?)?;
        let duration = HistogramOpts::new("hookrail_attempt_duration_seconds", "How long attempts took.");
        let published = IntCounter::new("hookrail_events_published_total", "Events that this worker put in a feed.")?;
        let restarts = Opts::new("hookrail_actor_restarts_total", "Crashed actors that were replaced.");
        let restarts = add(&registry, IntCounterVec::new(restarts, &["actor"])?)?;
        // A series that starts at 1 shows no increase.
        Kind::ALL.iter().for_each(|kind| restarts.with_label_values(&[kind.as_str()]).reset());
        Ok(Self {
            successes: attempts.with_label_values(&["success"]),
            failures: attempts.with_label_values(&["failure"]),
            duration: add(&registry, Histogram::with_opts(duration.buckets(BUCKETS.into()))?)?,
            published: add(&registry, published)?,
            restarts,
            registry,
        })
    }

    /// Not by a message, since the MetricsActor may be the one that crashed.
    pub(super) fn count_restart(&self, kind: Kind) {
        self.restarts.with_label_values(&[kind.as_str()]).inc();
    }
}

#[derive(Message)]
#[rtype("()")]
pub(super) enum Report {
    Attempted { succeeded: bool, duration: Duration },
    Published(u32),
}

struct Scrape;

impl Question for Scrape {
    type Answer = String;
}

impl System {
    pub async fn scrape(&self) -> Result<String, Trouble> {
        self.metrics.ask(Scrape).await
    }
}

pub(super) struct MetricsActor {
    system: Arc<System>,
    /// As last read. They are shown while the database is away, so that no alert ends by that.
    owned: Vec<Status>,
    read_at: Instant,
    scrapes: Vec<Reply<Scrape>>,
}

impl Actor for MetricsActor {
    type Context = Context<Self>;
}

impl Handler<Report> for MetricsActor {
    type Result = ();

    fn handle(&mut self, report: Report, _: &mut Context<Self>) {
        crash::point(Kind::Metrics);
        let meters = &self.system.meters;
        match report {
            Report::Published(count) => meters.published.inc_by(count.into()),
            Report::Attempted { succeeded, duration } => {
                if succeeded { &meters.successes } else { &meters.failures }.inc();
                meters.duration.observe(duration.as_secs_f64());
            }
        }
    }
}

impl Handler<Asked<Scrape>> for MetricsActor {
    type Result = ();

    fn handle(&mut self, Asked(Scrape, reply): Asked<Scrape>, ctx: &mut Context<Self>) {
        self.scrapes.push(reply);
        if self.scrapes.len() > 1 {
            return;
        }
        let system = self.system.clone();
        let read = async move { status::owned_by(&mut system.pools.shared.get().await?, system.worker).await };
        ctx.spawn(tokio::time::timeout(DATABASE_PATIENCE, read).into_actor(self).map(|read, this, _| {
            if let Ok(Ok(owned)) = read {
                (this.owned, this.read_at) = (owned, Instant::now());
            }
            let text = this.render().map_err(|error| Trouble::Internal(error.to_string()));
            this.scrapes.drain(..).for_each(|reply| _ = reply.send(text.clone()));
        }));
    }
}

type Reading = fn(&Status, Timestamp) -> f64;

const GAUGES: [(&str, &str, Reading); 6] = [
    ("arkvory_webhook_failing", "1 while the subscription is failing or disabled.", |status, _| {
        matches!(status.progress.state(status.detached), State::Failing | State::Disabled).into()
    }),
    ("arkvory_webhook_last_success_timestamp_seconds", "When it last got a 2xx; 0 if never.", |status, _| {
        status.progress.last_success_at.map_or(0.0, |at| at.0.timestamp_millis() as f64 / 1000.0)
    }),
    ("hookrail_backlog_events", "Events after its cursor.", |status, _| status.backlog as f64),
    ("hookrail_backlog_age_seconds", "Age of the first event after its cursor.", |status, now| {
        status.next.map_or(0.0, |(_, at)| now.since(at).as_secs_f64())
    }),
    ("hookrail_tenant_subscription", "1 if a tenant made it.", |status, _| (status.maker == Maker::Tenant).into()),
    ("hookrail_subscription_paused", "1 while it is paused.", |status, _| {
        (status.progress.state(status.detached) == State::Paused).into()
    }),
];

impl MetricsActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), owned: Vec::new(), read_at: Instant::now(), scrapes: Vec::new() }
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
        // Past the lease another worker may show the same backlogs, and those are added up.
        let is_shown = |name: &str| self.read_at.elapsed() < LEASE || !name.starts_with("hookrail_backlog");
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
