//! The messages that the actors send each other.

use std::collections::HashSet;
use std::time::Duration;

use actix::Message;

use super::address::Reply;
use crate::model::attempt::ErrorCode;
use crate::model::cluster::silence::LastHeartbeat;
use crate::model::event::{Draft, Event};
use crate::model::names::{Repository, Sequence};
use crate::model::page::NextPage;
use crate::model::shares::Account;
use crate::schedule::Version;
use crate::store::SubscriptionKey;
use crate::store::delivery::progress::StoredProgress;
use crate::store::delivery::saves::KeyedSave;
use crate::store::feed::sequencing::PublishResult;

#[derive(Message)]
#[rtype("()")]
pub enum SupervisorMessage {
    /// Subscriptions, leases or workers have changed, or a DeliveryActor has stopped.
    Changed,
    /// The database has restarted. It may have lost the last saves, or have been restored.
    DatabaseRestarted,
    /// These workers' leases have run out.
    PeersExpired(Vec<LastHeartbeat>),
    ReloadFiles,
    Stop,
    Ping(Reply<()>),
}

/// Tells a DeliveryActor that something about its subscription has changed.
#[derive(Message)]
#[rtype("()")]
pub struct Reload;

#[derive(Message)]
#[rtype("()")]
pub enum SequencerMessage {
    Publish(Publish),
    Flush(Flush),
}

pub struct Publish {
    pub repository: Repository,
    pub drafts: Vec<Draft>,
    pub reply: Reply<PublishResult>,
}

/// Asks the sequencer to reply once every event that these repositories now have in the inbox has a sequence.
pub struct Flush {
    pub repositories: HashSet<Repository>,
    pub reply: Reply<()>,
}

#[derive(Message)]
#[rtype("()")]
pub enum FeedMessage {
    Next(PageRequest, Reply<Option<NextPage>>),
    /// Announces new events. `appended` holds those that were published through this worker, which need not be read
    /// back.
    HeadsMoved {
        heads: Vec<(Repository, Sequence)>,
        appended: Vec<(Repository, Event)>,
        change_count: i64,
    },
    /// The database has restarted, so heads may have moved without an announcement.
    DatabaseRestarted,
}

/// Asks for the events that follow `after`.
pub struct PageRequest {
    pub key: SubscriptionKey,
    pub repository: Repository,
    pub after: Sequence,
    /// The page must have been read after this erasure.
    pub last_erasure: i64,
    /// Whether to wait for events if there are none yet, instead of replying with `None`.
    pub wait: bool,
    /// The account that the repository's events are charged to while they are in memory.
    pub memory: Account,
}

#[derive(Message)]
#[rtype("()")]
pub enum RecorderMessage {
    Save(SaveRequest),
    Load(Load),
}

/// Asks for progress to be saved.
pub struct SaveRequest {
    pub keyed: KeyedSave,
    /// The expected time between the reply and the subscription's next save, if it has more to send.
    pub next_in: Option<Duration>,
    pub reply: Reply<SaveResult>,
}

pub struct SaveResult {
    /// The version that the save was based on was still current, so the save took effect.
    pub is_saved: bool,
    /// How long the save had a connection to itself. `None` if it was written with a group.
    pub transaction_time: Option<Duration>,
}

/// Asks for a subscription's stored progress. The reply is `None` if the subscription has been deleted.
pub struct Load {
    pub key: SubscriptionKey,
    pub known: Option<Version>,
    pub reply: Reply<Option<Box<StoredProgress>>>,
}

#[derive(Message)]
#[rtype("()")]
pub enum MetricsMessage {
    Attempted {
        failure: Option<ErrorCode>,
        duration: Duration,
    },
    Published(u32),
    /// An SQL publish was dropped, because its idempotency key had been used with other content.
    PublishConflict,
}
