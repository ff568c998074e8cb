//! Starts and stops the actors of a worker.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::actor::SupervisorActor;
use super::checkpoints;
use super::state::{Declaration, Phase, SupervisorState};
use crate::actors::delivery::{DeliveryContext, WorkerShares};
use crate::actors::messages::SupervisorMessage;
use crate::actors::restart::{Child, supervise};
use crate::actors::system::System;
use crate::actors::watchdog;
use crate::config::{Configuration, Problems, Root, Watcher};
use crate::model::attempt::DEFAULT_TIMEOUT;
use crate::model::token::TokenHash;
use crate::outbound::resolver::Resolver;

/// How long a stopping worker waits for its saves after the last request's deadline. Any longer would only be a wait
/// for a database that is down.
const TIME_TO_SAVE: Duration = Duration::from_secs(3);
/// How long a stopping worker waits for a mail that is being sent. A mail that is cut off may be sent again.
const MAIL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Launcher {
    pub system: Arc<System>,
    pub watcher: Watcher,
    pub configuration: Configuration,
    pub root: Root,
    /// Identifies the root's lock. Any earlier worker with the same identity is dead.
    pub root_identity: Option<String>,
    /// The hash of the root's `admin.token`. It is registered at each join, in case the database has lost its row.
    pub admin_token: Option<TokenHash>,
    pub file_descriptors: usize,
}

impl Launcher {
    pub fn start(self) -> anyhow::Result<Running> {
        let Self { system, watcher, configuration, root, root_identity, admin_token, file_descriptors } = self;
        let Configuration { file, detached, summary, .. } = configuration;
        let delivery = DeliveryContext {
            system: system.clone(),
            lease: Default::default(),
            resolver: Rc::new(Resolver::new(&system.settings.dns_servers)?),
            key_files: Default::default(),
            shares: WorkerShares::new(file_descriptors),
            notified_through: 0.into(),
        };
        let state = Rc::new(SupervisorState {
            delivery: Rc::new(delivery),
            watcher: Arc::new(watcher.into()),
            first_summary: summary,
            heartbeat_thread: actix::Arbiter::new(),
            declaration: Rc::new(Declaration { file, detached }).into(),
            root,
            root_identity,
            admin_token,
            joined_floor: None.into(),
            marks: RefCell::default(),
            phase: watch::Sender::new(Phase::Starting),
            is_stopping: false.into(),
        });
        let inherited = state.clone();
        let supervisor = supervise(&system, &system.supervisor, None, move || SupervisorActor::new(&inherited));
        let checkpoints = Child::spawn(checkpoints::save_regularly(state.clone()));
        let supervisor = Child::spawn(supervisor);
        let watchdog = Child::spawn(watchdog::raise_alerts(system));
        Ok(Running { state, tasks: [supervisor, watchdog, checkpoints] })
    }
}

/// The actors run until this is dropped.
pub struct Running {
    state: Rc<SupervisorState>,
    tasks: [Child; 3],
}

impl Running {
    /// Waits until the file's subscriptions are in the database, and this worker has started those that are
    /// assigned to it.
    pub async fn ready(&self) -> Result<(), Problems> {
        match self.wait_for_phase(|phase| !matches!(phase, Phase::Starting)).await {
            Phase::Refused(problems) => Err(problems),
            _ => Ok(()),
        }
    }

    pub fn reload(&self) {
        self.state.system().supervisor.tell(SupervisorMessage::ReloadFiles);
    }

    /// Finishes the requests in flight, saves them, and hands every subscription over.
    pub async fn stop(&self) {
        let system = self.state.system();
        let lease = &self.state.delivery.lease;
        let _no_more_mail = timeout(MAIL_TIMEOUT, system.mail_in_flight.lock()).await;
        self.state.is_stopping.set(true);
        system.supervisor.tell(SupervisorMessage::Stop);
        let at_least = Instant::now() + DEFAULT_TIMEOUT.0;
        let mut left = std::pin::pin!(self.wait_for_phase(|phase| matches!(phase, Phase::Left)));
        // Requests can still start until the supervisor has told their actors to stop. So the last deadline is read
        // only after a first wait.
        if timeout_at(at_least, &mut left).await.is_err() {
            let requests_end = lease.last_deadline().map_or(at_least, |last| last.max(at_least));
            _ = timeout_at(requests_end + TIME_TO_SAVE, left).await;
        }
    }

    /// Ends the actors, and records in the root how far the database has got. Call it after [`Self::stop`].
    pub async fn end(self) {
        drop(self.tasks);
        checkpoints::save(&self.state, true).await;
    }

    async fn wait_for_phase(&self, wanted: fn(&Phase) -> bool) -> Phase {
        self.state.phase.subscribe().wait_for(wanted).await.map_or(Phase::Left, |phase| phase.clone())
    }
}
