//! The worker's actors. They share one thread, and none holds anything that it cannot read back
//! from the database, so any of them may crash.

mod crash;
mod delivery;
mod feed;
pub mod health;
mod housekeeper;
mod lease;
mod mail;
pub mod metrics;
mod recorder;
mod restart;
pub mod sequencer;
mod setback;
mod supervisor;
mod watchdog;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use self::feed::FeedActor;
use self::health::Health;
use self::mail::Slot;
use self::metrics::{Meters, MetricsActor};
use self::recorder::RecorderActor;
use self::sequencer::SequencerActor;
use self::supervisor::SupervisorActor;
pub use self::supervisor::{Launch, Running};
use crate::config::Settings;
use crate::model::history::{History, Installation};
use crate::model::sharing::WorkerId;
use crate::model::subscription::Subscription;
use crate::model::words;
use crate::store::seal::Sealer;
use crate::store::{Database, Pools, StoreError, SubscriptionKey};

words! {
    Kind {
        Supervisor = "supervisor", Delivery = "delivery", Feed = "feed", Metrics = "metrics",
        Sequencer = "sequencer", Recorder = "recorder", Housekeeper = "housekeeper",
    }
}

/// Our own trouble. It is logged and tried again, and never counted against a receiver.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the {0} actor is being restarted")]
    Away(Kind),
    #[error("{0}")]
    Internal(String),
}

impl Trouble {
    /// Whether trying again may help.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Store(StoreError::Unavailable(_)) | Self::Away(_))
    }

    pub fn code(&self) -> &'static str {
        if matches!(self, Self::Store(StoreError::Unavailable(_))) { "unavailable" } else { "internal" }
    }

    /// At most a line a second for each code, however many meet the same trouble.
    pub fn log(&self, part: &str) {
        static LAST: Mutex<BTreeMap<&str, Instant>> = Mutex::new(BTreeMap::new());
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if last.get(self.code()).is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            last.insert(self.code(), Instant::now());
            tracing::warn!(code = "worker.step_failed", part, errorCode = self.code(), reason = %self);
        }
    }
}

/// What this worker's file declares.
#[derive(Default)]
pub struct Declared {
    pub file: PathBuf,
    pub subscriptions: HashMap<SubscriptionKey, Arc<Subscription>>,
}

/// What the actors and the HTTP server share.
pub struct System {
    pub worker: WorkerId,
    pub settings: Settings,
    pub pools: Pools,
    pub sealer: Option<Sealer>,
    pub meters: Meters,
    health: Health,
    /// As the sequencer's last step found it. None before the first.
    history: watch::Sender<Option<History>>,
    /// The installations that this worker or its root has sent for, oldest first.
    known_installations: RwLock<Arc<[Installation]>>,
    /// How many subscriptions this worker runs.
    running: AtomicUsize,
    declared: RwLock<Declared>,
    supervisor: Slot<SupervisorActor>,
    sequencer: Slot<SequencerActor>,
    recorder: Slot<RecorderActor>,
    feed: Slot<FeedActor>,
    metrics: Slot<MetricsActor>,
}

impl System {
    pub fn new(
        settings: Settings,
        database: &Database,
        sealer: Option<Sealer>,
        known_installations: Vec<Installation>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            worker: WorkerId(rand::random_range(1..i64::MAX)),
            settings,
            sealer,
            meters: Meters::new()?,
            pools: Pools::new(database),
            health: Health::default(),
            history: watch::Sender::new(None),
            known_installations: RwLock::new(known_installations.into()),
            running: 0.into(),
            declared: RwLock::default(),
            supervisor: Slot::new(Kind::Supervisor),
            sequencer: Slot::new(Kind::Sequencer),
            recorder: Slot::new(Kind::Recorder),
            feed: Slot::new(Kind::Feed),
            metrics: Slot::new(Kind::Metrics),
        }))
    }

    fn history(&self) -> Option<History> {
        self.history.borrow().clone()
    }

    /// Whether the database may be a copy. Nothing at all is sent then.
    pub fn is_held(&self) -> bool {
        self.history.borrow().as_ref().is_some_and(|history| history.held)
    }

    fn known_installations(&self) -> Arc<[Installation]> {
        self.known_installations.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn declared(&self) -> RwLockReadGuard<'_, Declared> {
        self.declared.read().unwrap_or_else(PoisonError::into_inner)
    }
}
