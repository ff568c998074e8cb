//! The state that a DeliveryActor is given, which survives its restarts, and its backoff after the worker's own errors.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shares::{RepositoryShare, WorkerShares};
use crate::actors::error::WorkerError;
use crate::actors::health::{Problem, ProblemMark};
use crate::actors::lease::Lease;
use crate::actors::system::System;
use crate::model::names::{Repository, SubscriptionId};
use crate::outbound::key_files::KeyFiles;
use crate::outbound::resolver::Resolver;
use crate::store::SubscriptionKey;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// The resources that all of a worker's DeliveryActors share.
pub struct DeliveryContext {
    pub system: Arc<System>,
    pub lease: Lease,
    pub resolver: Rc<Resolver>,
    pub key_files: KeyFiles,
    pub shares: Rc<WorkerShares>,
    /// The change count up to which every affected actor has been sent a `Reload`.
    pub notified_through: Cell<i64>,
}

/// A subscription that this worker runs.
pub struct OwnedSubscription {
    pub context: Rc<DeliveryContext>,
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub share: Rc<RepositoryShare>,
    /// Whether the actor should finish its requests in flight, save their outcomes, and stop.
    pub is_ending: Cell<bool>,
    /// When administrators were last told that the subscription is disabled.
    pub noticed_at: Cell<Option<Instant>>,
}

/// Counts consecutive worker errors in one kind of work. After an error, it holds a health mark until it is dropped.
#[derive(Default)]
pub struct Backoff {
    mark: Option<ProblemMark>,
    failures: u32,
}

impl Backoff {
    /// Logs the error and marks the worker's health. Returns how long to wait before the next try.
    pub fn failed(&mut self, owned: &OwnedSubscription, error: &WorkerError) -> Duration {
        let problem = match error {
            WorkerError::Proxy(_) => Problem::Proxy,
            _ if error.is_transient() => Problem::Delivering,
            _ => Problem::Internal,
        };
        owned.context.system.health.mark(&mut self.mark, problem, Instant::now(), error);
        self.failures += 1;
        let subscription = owned.id.as_str();
        let attempts = self.failures;
        match problem {
            // A proxy error hits every request of every subscription, so its log line is rate-limited.
            Problem::Proxy => error.log_for("delivery", Some(subscription)),
            _ => {
                tracing::warn!(code = "webhook.step_failed", subscription, errorCode = error.code(), attempts, reason = %error)
            }
        }
        FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(attempts - 1)).min(LONGEST_BACKOFF)
    }
}
