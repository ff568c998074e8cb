//! The state that the actors and the HTTP server share, and the server's requests to the actors.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::address::ActorAddress;
use super::error::WorkerError;
use super::health::{HEALTH_GRACE_PERIOD, Health, Problem};
use super::kind::ActorKind;
use super::messages::{
    FeedMessage, Flush, MetricsMessage, Publish, RecorderMessage, SequencerMessage, SupervisorMessage,
};
use super::meters::Meters;
use crate::config::Settings;
use crate::model::cluster::continuity::{Checkpoint, Continuity, WorkerIdentity};
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::event::Draft;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::subscription::{Endpoint, Subscription};
use crate::outbound::Network;
use crate::store::access::seal::Sealer;
use crate::store::feed::sequencing::PublishResult;
use crate::store::{Database, Definition, Pools, SubscriptionKey};

/// The subscriptions that this worker's file declares.
#[derive(Default)]
pub struct DeclaredSubscriptions {
    pub file: PathBuf,
    pub subscriptions: HashMap<SubscriptionKey, Arc<Subscription>>,
}

pub struct System {
    pub worker: WorkerId,
    pub settings: Settings,
    pub pools: Pools,
    pub sealer: Option<Sealer>,
    pub meters: Meters,
    pub(super) health: Health,
    pub(super) network: RwLock<Arc<Network>>,
    /// What the sequencer's last examination found. `None` before the first.
    continuity: RwLock<Option<Continuity>>,
    /// From the sequencer's last step, or before the first one from the root.
    checkpoint: RwLock<Option<Checkpoint>>,
    pub(super) identity: RwLock<WorkerIdentity>,
    /// The change count up to which this worker runs no subscription that was deleted. The heartbeat reports it.
    pub(super) deletions_seen: AtomicI64,
    pub(super) declared: RwLock<DeclaredSubscriptions>,
    /// Held from the claim of a mailbox until the mail's outcome is stored. A stopping worker takes this lock and keeps
    /// it, so that no further mail starts.
    pub(super) mail_in_flight: tokio::sync::Mutex<()>,
    pub(super) supervisor: ActorAddress<SupervisorMessage>,
    pub(super) sequencer: ActorAddress<SequencerMessage>,
    pub(super) recorder: ActorAddress<RecorderMessage>,
    pub(super) feed: ActorAddress<FeedMessage>,
    pub(super) metrics: ActorAddress<MetricsMessage>,
}

impl System {
    pub fn new(
        settings: Settings,
        network: Arc<Network>,
        database: &Database,
        sealer: Option<Sealer>,
        identity: WorkerIdentity,
        checkpoint: Option<Checkpoint>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            worker: WorkerId(rand::random_range(1..i64::MAX)),
            settings,
            sealer,
            meters: Meters::new()?,
            pools: Pools::new(database),
            health: Health::default(),
            network: network.into(),
            continuity: RwLock::default(),
            checkpoint: checkpoint.into(),
            identity: identity.into(),
            deletions_seen: AtomicI64::new(0),
            declared: RwLock::default(),
            mail_in_flight: Default::default(),
            supervisor: ActorAddress::new(ActorKind::Supervisor),
            sequencer: ActorAddress::new(ActorKind::Sequencer),
            recorder: ActorAddress::new(ActorKind::Recorder),
            feed: ActorAddress::new(ActorKind::Feed),
            metrics: ActorAddress::new(ActorKind::Metrics),
        }))
    }

    /// Returns the current allow-lists, CA certificates and proxy.
    pub fn network(&self) -> Arc<Network> {
        self.network.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn continuity(&self) -> Option<Continuity> {
        self.continuity.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn set_continuity(&self, continuity: Continuity, checkpoint: Checkpoint) {
        *self.continuity.write().unwrap_or_else(PoisonError::into_inner) = Some(continuity);
        *self.checkpoint.write().unwrap_or_else(PoisonError::into_inner) = Some(checkpoint);
    }

    /// Returns whether deliveries are on hold because the database may be a copy.
    pub fn has_copy_hold(&self) -> bool {
        self.continuity().is_some_and(|continuity| continuity.copy_hold)
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn advance_checkpoint(&self, last_move: i64, change_count: i64) {
        if let Some(checkpoint) = &mut *self.checkpoint.write().unwrap_or_else(PoisonError::into_inner) {
            checkpoint.last_move = last_move;
            checkpoint.change_count = change_count;
        }
    }

    pub(super) fn identity(&self) -> WorkerIdentity {
        self.identity.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn declared(&self) -> RwLockReadGuard<'_, DeclaredSubscriptions> {
        self.declared.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a subscription's endpoint from this worker's file, or else by decrypting the stored one. Returns `None`
    /// if that fails, as for an entry of another worker's file when there is no secret key.
    pub fn endpoint(
        &self,
        key: SubscriptionKey,
        (id, repository): (&SubscriptionId, &Repository),
        stored: &Definition,
    ) -> Option<Endpoint> {
        let declared = self.declared().subscriptions.get(&key).map(|declared| declared.endpoint.clone());
        declared.or_else(|| stored.endpoint(self.sealer.as_ref(), id, repository).ok())
    }

    /// Returns when the events are on disk. No two of them may share an idempotency key.
    pub async fn publish(&self, repository: Repository, drafts: Vec<Draft>) -> Result<PublishResult, WorkerError> {
        self.sequencer.ask(|reply| SequencerMessage::Publish(Publish { repository, drafts, reply })).await
    }

    /// Returns once every event that was committed to these repositories before the call has its sequence.
    pub async fn flush(&self, repositories: impl IntoIterator<Item = Repository>) -> Result<(), WorkerError> {
        let repositories = repositories.into_iter().collect();
        self.sequencer.ask(|reply| SequencerMessage::Flush(Flush { repositories, reply })).await
    }

    pub fn problems(&self) -> Vec<Problem> {
        let core_actors = [
            (ActorKind::Supervisor, self.supervisor.has_actor()),
            (ActorKind::Sequencer, self.sequencer.has_actor()),
            (ActorKind::Recorder, self.recorder.has_actor()),
            (ActorKind::Feed, self.feed.has_actor()),
        ];
        let mut problems = self.health.problems();
        for (kind, is_there) in core_actors {
            if !is_there {
                problems.push(Problem::Restarting(kind));
            }
        }
        if self.has_copy_hold() {
            problems.push(Problem::CopyHold);
        }
        problems
    }

    pub async fn supervisor_answers(&self) -> bool {
        let answer = tokio::time::timeout(HEALTH_GRACE_PERIOD, self.supervisor.ask(SupervisorMessage::Ping)).await;
        matches!(answer, Ok(Ok(())))
    }
}
