//! What a DeliveryActor is given, and what outlives its crashes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shares::{RepositoryShare, WorkerShares};
use crate::actors::health::{Mark, Problem};
use crate::actors::lease::Lease;
use crate::actors::system::System;
use crate::actors::trouble::Trouble;
use crate::model::names::{Repository, SubscriptionId};
use crate::outbound::key_files::KeyFiles;
use crate::outbound::resolver::Resolver;
use crate::store::SubscriptionKey;

/// What all of a worker's DeliveryActors use.
pub struct DeliveryContext {
    pub system: Arc<System>,
    pub lease: Lease,
    pub resolver: Rc<Resolver>,
    pub key_files: KeyFiles,
    pub shares: Rc<WorkerShares>,
    /// The actors have been told of every change to their subscriptions up to this count.
    pub heard_of: Cell<i64>,
}

/// A subscription that this worker runs.
pub struct Assignment {
    pub context: Rc<DeliveryContext>,
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub share: Rc<RepositoryShare>,
    /// The actor is to finish the requests in flight, save their outcomes, and stop.
    pub is_ending: Cell<bool>,
    /// When administrators were last told that the subscription is disabled.
    pub noticed_at: Cell<Option<Instant>>,
}

/// Our own trouble with one kind of work. The worker is unwell until this is dropped.
#[derive(Default)]
pub struct Backoff {
    mark: Option<Mark>,
    failures: u32,
}

impl Backoff {
    /// Reports the trouble, and returns how long to wait before the next try.
    pub fn failed(&mut self, assignment: &Assignment, trouble: &Trouble) -> Duration {
        let problem = match trouble {
            Trouble::Proxy(_) => Problem::Proxy,
            _ if trouble.may_pass() => Problem::Delivering,
            _ => Problem::Internal,
        };
        assignment.context.system.health.mark(&mut self.mark, problem, Instant::now(), trouble);
        self.failures += 1;
        let (subscription, attempts) = (assignment.id.as_str(), self.failures);
        match problem {
            // Every request of every subscription meets it.
            Problem::Proxy => trouble.log_for("delivery", Some(subscription)),
            _ => {
                tracing::warn!(code = "webhook.step_failed", subscription, errorCode = trouble.code(), attempts, reason = %trouble)
            }
        }
        Duration::from_millis(125 << attempts.min(5))
    }
}
