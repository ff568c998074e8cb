//! The state that outlives a crash of the supervisor, and is passed to its replacement.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use actix::Arbiter;
use tokio::sync::{Mutex, watch};

use crate::actors::delivery::DeliveryContext;
use crate::actors::health::ProblemMark;
use crate::actors::system::System;
use crate::config::configure_record::Detachment;
use crate::config::webhooks::WebhooksFile;
use crate::config::{Problems, ReadingSummary, Root, Watcher};
use crate::model::names::Sequence;
use crate::model::token::TokenHash;

#[derive(Clone)]
pub enum Phase {
    Starting,
    Refused(Problems),
    Ready,
    Left,
}

/// A subscription file, and the subscriptions that `hookrail configure` asked to delete.
pub struct Declaration {
    pub file: WebhooksFile,
    pub detached: Vec<Detachment>,
}

pub struct SupervisorState {
    pub delivery: Rc<DeliveryContext>,
    pub watcher: Arc<Mutex<Watcher>>,
    /// The summary of the reading that the worker started with.
    pub first_summary: ReadingSummary,
    pub heartbeat_thread: Arbiter,
    /// The last declaration that was accepted.
    pub declaration: RefCell<Rc<Declaration>>,
    pub root: Root,
    pub root_identity: Option<String>,
    pub admin_token: Option<TokenHash>,
    /// `Continuity::base_floor` when the worker last joined.
    pub joined_floor: Cell<Option<Sequence>>,
    pub marks: RefCell<HealthMarks>,
    pub phase: watch::Sender<Phase>,
    pub is_stopping: Cell<bool>,
}

/// The health problems that the supervisor sets and clears.
#[derive(Default)]
pub struct HealthMarks {
    pub lease_assignment: Option<ProblemMark>,
    pub configuration: Option<ProblemMark>,
    pub file_missing: Option<ProblemMark>,
    pub no_owner: Option<ProblemMark>,
}

impl SupervisorState {
    pub fn system(&self) -> &Arc<System> {
        &self.delivery.system
    }

    /// Ends the lease, and forgets the change counts, which the database may have lost.
    pub fn forget_membership(&self) {
        self.delivery.lease.end();
        self.delivery.notified_through.set(0);
        self.system().deletions_seen.store(0, Ordering::Release);
    }

    pub fn is_starting(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Starting)
    }
}
