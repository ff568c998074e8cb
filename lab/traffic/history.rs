//! All that happened in a run, as seen from outside the workers. Times count from its start.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::losses::{DatabaseContents, Promotion};
use super::operations::{Erasure, OrderChange, Resend};

pub const REPOSITORIES: usize = 5;
/// In the fault run, a paused subscription keeps all events of this many repositories from retention.
pub const KEPT_REPOSITORIES: usize = 2;
pub const SUBSCRIPTIONS: usize = 50;

pub fn repository_of(subscription: usize) -> usize {
    subscription % REPOSITORIES
}

/// Whether a subscription filters out the rare events.
pub fn has_filter(subscription: usize) -> bool {
    subscription % 7 == 6
}

/// The `concurrency` of the subscriptions that send in parallel.
pub const CONCURRENCY: usize = 6;
pub const KEYS: usize = 20;
/// The application's rows for each repository. Their keys follow the other keys.
pub const ROWS: usize = 2;

/// From the strictest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Order {
    Feed,
    Key,
    None,
}

/// The ordering key of a publish that is about no row. Key 0 is on a third of the events, and every eleventh event has no key.
pub fn usual_key(publish: usize) -> Option<usize> {
    (!publish.is_multiple_of(11)).then_some(if publish.is_multiple_of(3) { 0 } else { publish % KEYS })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Acknowledged(Duration),
    /// The answer to the publish or the commit never came.
    Unknown,
    RolledBack,
}

/// One published event. Its index in [`History::publishes`] is the number in its data.
#[derive(Clone, Debug)]
pub struct Publish {
    pub repository: usize,
    pub is_rare: bool,
    pub by_sql: bool,
    pub began: Duration,
    pub outcome: Outcome,
    /// How often the publisher sent the event. Only an event with an idempotency key is sent more than once.
    pub requests: usize,
    /// The sequence in the response, for a publish over HTTP.
    pub receipt: Option<u64>,
    /// The row that its transaction wrote.
    pub row: Option<usize>,
    /// For an event about a row: when `hookrail.publish` returned.
    pub called_at: Option<Duration>,
}

impl Publish {
    /// An ordinary event over HTTP, with no answer yet.
    pub fn new(repository: usize, began: Duration) -> Self {
        Self {
            repository,
            is_rare: false,
            by_sql: false,
            began,
            outcome: Outcome::Unknown,
            requests: 1,
            receipt: None,
            row: None,
            called_at: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ReceivedEvent {
    pub sequence: u64,
    pub publish: usize,
    /// A hash of this event's part of the request body.
    pub digest: u64,
    /// The event's timestamp in microseconds, if the format has one.
    pub stamp: Option<i64>,
}

/// One request, as a receiver saw it.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub subscription: usize,
    pub at: Duration,
    pub events: Vec<ReceivedEvent>,
    /// When the receiver answered with a 2xx. `None` if it did not.
    pub accepted_at: Option<Duration>,
}

impl fmt::Display for Arrival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3?}: s{} got", self.at, self.subscription)?;
        for ReceivedEvent { sequence, publish, .. } in &self.events {
            write!(f, " {sequence} (event {publish})")?;
        }
        match self.accepted_at {
            Some(at) => write!(f, ", accepted at {at:.3?}"),
            None => write!(f, ", not accepted"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// SIGKILL, and a prompt restart on the same root.
    Kill,
    /// SIGKILL, and no restart until the worker's lease has ended.
    Loss,
    /// SIGSTOP, for longer than the lease.
    Freeze,
    Sigterm,
    DatabaseCrash,
    /// The primary crashes, and a replica that is at most a moment behind takes its place.
    Promotion,
    /// Like `Promotion`, but the replica lacks acknowledged commits, and the sequences of some events that it has.
    LossyPromotion,
    /// Everything stops, a snapshot of the running server's files is put back, and the workers start with empty roots.
    SnapshotRestore,
    /// Like `SnapshotRestore`, but the files were copied while the server was stopped, so it starts with no recovery.
    ColdRestore,
    /// A worker's connections to the database are closed.
    Cut,
    /// A worker's connections to the database carry nothing until statements time out, and then all that was held back.
    Stall,
    /// Like `Stall`, for longer than the lease.
    Partition,
    /// A worker's subscription file is replaced.
    Reload,
}

impl FaultKind {
    pub const ALL: [Self; 13] = [
        Self::Kill,
        Self::Loss,
        Self::Freeze,
        Self::Sigterm,
        Self::DatabaseCrash,
        Self::Promotion,
        Self::LossyPromotion,
        Self::SnapshotRestore,
        Self::ColdRestore,
        Self::Cut,
        Self::Stall,
        Self::Partition,
        Self::Reload,
    ];

    pub fn is_restore(self) -> bool {
        matches!(self, Self::SnapshotRestore | Self::ColdRestore)
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// The index of the worker that the fault hit. `None` for a fault of the database.
    pub worker: Option<usize>,
    pub began: Duration,
    /// When the process was gone, or the freeze or the stall was over.
    pub ended: Duration,
    /// When the worker or the database ran again.
    pub healed: Duration,
    /// The subscriptions that the worker ran. For a fault of the database, all of them.
    pub subscriptions: Vec<usize>,
}

impl Fault {
    pub fn overlaps(&self, time: RangeInclusive<Duration>) -> bool {
        self.began <= *time.end() && *time.start() <= self.healed
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2?} to {:.2?}: {:?}", self.began, self.healed, self.kind)?;
        self.worker.map_or(Ok(()), |place| write!(f, " of worker-{}, with {:?}", place + 1, self.subscriptions))
    }
}

/// A worker logged that sequences have jumped. It then drops its subscriptions without saving, and joins again.
#[derive(Clone, Debug)]
pub struct Rejoin {
    pub at: Duration,
    pub subscriptions: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct History {
    /// Whether events have keys, and some subscriptions send in parallel. Version 1 has neither.
    pub has_keys: bool,
    /// Whether retention removes events.
    pub has_retention: bool,
    pub publishes: Vec<Publish>,
    /// The requests, in the order of their arrival.
    pub arrivals: Vec<Arrival>,
    /// Requests with a wrong signature, or a body that could not be read.
    pub unreadable: usize,
    pub faults: Vec<Fault>,
    pub promotions: Vec<Promotion>,
    pub rejoins: Vec<Rejoin>,
    pub erasures: Vec<Erasure>,
    pub resends: Vec<Resend>,
    pub order_changes: Vec<OrderChange>,
    /// What the database held at the end of a fault run.
    pub end: DatabaseContents,
    /// The error of each SQL transaction that failed.
    pub sql_errors: Vec<String>,
    /// The longest that the statements of one SQL transaction took together.
    pub longest_sql: Duration,
}

impl History {
    pub fn key_of(&self, publish: usize) -> Option<usize> {
        let row = self.publishes.get(publish).and_then(|publish| publish.row);
        row.map(|row| KEYS + row).or(usual_key(publish)).filter(|_| self.has_keys)
    }

    /// The order that a subscription starts with. No change makes it weaker than this.
    pub fn order_of(&self, subscription: usize) -> Order {
        match subscription {
            8..10 | 30..42 if self.has_keys => Order::Key,
            42..48 if self.has_keys => Order::None,
            _ => Order::Feed,
        }
    }

    /// The order that was last asked for before this time.
    pub fn order_at(&self, subscription: usize, time: Duration) -> Order {
        let last = self.order_changes.iter().rfind(|it| it.subscription == subscription && it.began <= time);
        last.map_or(self.order_of(subscription), |change| change.order)
    }

    /// Splits a subscription's arrivals into lanes. A lane is a set of events that must stay in order: the whole feed,
    /// one key, or a single event if the subscription has no order.
    pub fn lanes<'a>(&self, order: Order, arrivals: &[&'a Arrival]) -> Vec<Vec<&'a Arrival>> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for arrival in arrivals {
            let lane = match order {
                Order::Feed => None,
                Order::Key => self.key_of(arrival.events[0].publish),
                Order::None => Some(arrival.events[0].sequence as usize),
            };
            lanes.entry(lane).or_default().push(*arrival);
        }
        lanes.into_values().collect()
    }

    /// Counts each event once for each subscription that accepted it.
    pub fn deliveries(&self) -> usize {
        let accepted = self.arrivals.iter().filter(|arrival| arrival.accepted_at.is_some());
        let pairs =
            accepted.flat_map(|arrival| arrival.events.iter().map(|event| (arrival.subscription, event.publish)));
        HashSet::<_>::from_iter(pairs).len()
    }
}
