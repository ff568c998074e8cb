//! The worker's counters, which outlive a crash of the MetricsActor.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

use super::kind::ActorKind;
use crate::model::attempt::ErrorCode;

const BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub struct Meters {
    pub registry: Registry,
    successes: IntCounter,
    failures: IntCounter,
    failures_by_code: IntCounterVec,
    duration: Histogram,
    published: IntCounter,
    conflicts: IntCounter,
    restarts: IntCounterVec,
}

impl Meters {
    pub(super) fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
            registry.register(Box::new(collector.clone()))?;
            Ok(collector)
        }
        let registry = Registry::new();
        let attempts = Opts::new("hookrail_attempts_total", "Requests tried, by their outcome.");
        let attempts = add(&registry, IntCounterVec::new(attempts, &["outcome"])?)?;
        let duration = HistogramOpts::new("hookrail_attempt_duration_seconds", "How long attempts took.");
        let published = IntCounter::new("hookrail_events_published_total", "Events that this worker put in a feed.")?;
        let about = "SQL publishes that were dropped, because their idempotency key had been used with other content.";
        let conflicts = IntCounter::new("hookrail_publish_conflicts_total", about)?;
        let restarts = Opts::new("hookrail_actor_restarts_total", "Crashed actors that were replaced.");
        let restarts = add(&registry, IntCounterVec::new(restarts, &["actor"])?)?;
        // Create each series at zero, because Prometheus sees no increase in a series that first appears at 1.
        for kind in ActorKind::ALL {
            restarts.with_label_values(&[kind.as_str()]).reset();
        }
        let by_code = Opts::new("hookrail_attempt_failures_total", "Failed attempts, by their errorCode.");
        let failures_by_code = add(&registry, IntCounterVec::new(by_code, &["error_code"])?)?;
        for code in ErrorCode::ALL {
            failures_by_code.with_label_values(&[code.as_str()]).reset();
        }
        Ok(Self {
            failures_by_code,
            successes: attempts.with_label_values(&["success"]),
            failures: attempts.with_label_values(&["failure"]),
            duration: add(&registry, Histogram::with_opts(duration.buckets(BUCKETS.into()))?)?,
            published: add(&registry, published)?,
            conflicts: add(&registry, conflicts)?,
            restarts,
            registry,
        })
    }

    pub(super) fn count_attempt(&self, failure: Option<ErrorCode>, duration: Duration) {
        match failure {
            None => self.successes.inc(),
            Some(code) => {
                self.failures.inc();
                self.failures_by_code.with_label_values(&[code.as_str()]).inc();
            }
        }
        self.duration.observe(duration.as_secs_f64());
    }

    pub(super) fn count_conflict(&self) {
        self.conflicts.inc();
    }

    pub(super) fn count_published(&self, events: u32) {
        self.published.inc_by(events.into());
    }

    /// This is called directly, since the MetricsActor may be the one that crashed.
    pub(super) fn count_restart(&self, kind: ActorKind) {
        self.restarts.with_label_values(&[kind.as_str()]).inc();
    }
}
