//! What the actors are told and asked.

use std::collections::HashSet;
use std::time::Duration;

use actix::Message;

use super::address::Reply;
use crate::model::event::{Draft, Event};
use crate::model::names::{Repository, Sequence};
use crate::model::page::NextPage;
use crate::model::schedule::Version;
use crate::model::shares::Account;
use crate::store::SubscriptionKey;
use crate::store::progress::StoredProgress;
use crate::store::saves::KeyedSave;
use crate::store::sequencing::Placement;

#[derive(Message)]
#[rtype("()")]
pub enum SupervisorMessage {
    /// Subscriptions, leases or workers have changed, or a DeliveryActor has stopped.
    Changed,
    /// The database has restarted. It may have lost the last saves, or have another history.
    DatabaseRestarted,
    /// Another worker's lease has run out.
    PeerExpired,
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
    pub reply: Reply<Placement>,
}

/// Is answered once every event that these repositories have in the inbox now has its sequence.
pub struct Flush {
    pub repositories: HashSet<Repository>,
    pub reply: Reply<()>,
}

#[derive(Message)]
#[rtype("()")]
pub enum FeedMessage {
    Next(PageRequest, Reply<Option<NextPage>>),
    /// `appended` are the events that this worker was given, which need not be read back.
    HeadsMoved {
        heads: Vec<(Repository, Sequence)>,
        appended: Vec<(Repository, Event)>,
        change_count: i64,
    },
    /// Heads may have moved unannounced.
    DatabaseRestarted,
}

/// Asks for the events that follow `after`.
pub struct PageRequest {
    pub key: SubscriptionKey,
    pub repository: Repository,
    pub after: Sequence,
    /// The page must have been read after this erasure.
    pub last_erasure: i64,
    /// Whether to wait until there are any, or else to answer with `None`.
    pub wait: bool,
    /// What the repository's events count against while they are in memory.
    pub memory: Account,
}

#[derive(Message)]
#[rtype("()")]
pub enum RecorderMessage {
    Save(SaveRequest),
    Load(Load),
}

/// Is answered with whether the save's version was still current.
pub struct SaveRequest {
    pub keyed: KeyedSave,
    /// How long after the answer its next save is likely to come, if it has more to send.
    pub next_in: Option<Duration>,
    pub reply: Reply<bool>,
}

/// Is answered with `None` if the subscription has been deleted.
pub struct Load {
    pub key: SubscriptionKey,
    pub known: Option<Version>,
    pub reply: Reply<Option<Box<StoredProgress>>>,
}

#[derive(Message)]
#[rtype("()")]
pub enum MetricsMessage {
    Attempted { succeeded: bool, duration: Duration },
    Published(u32),
}
