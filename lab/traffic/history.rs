//! All that happened in a run, as seen from outside the workers. Times count from its start.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

pub const REPOSITORIES: usize = 5;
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

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Feed,
    Key,
    None,
}

/// The ordering key of a publish. Key 0 is on a third of the events, and every eleventh event has no key.
pub fn key_of(publish: usize) -> Option<usize> {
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
}

#[derive(Clone, Copy, Debug)]
pub struct ReceivedEvent {
    pub sequence: u64,
    pub publish: usize,
    /// A hash of this event's part of the request body.
    pub digest: u64,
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
    pub const ALL: [Self; 11] = [
        Self::Kill,
        Self::Loss,
        Self::Freeze,
        Self::Sigterm,
        Self::DatabaseCrash,
        Self::Promotion,
        Self::LossyPromotion,
        Self::Cut,
        Self::Stall,
        Self::Partition,
        Self::Reload,
    ];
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

/// What one database server held. Events are identified by the numbers of their publishes.
#[derive(Default)]
pub struct DatabaseContents {
    pub sequences: HashMap<usize, u64>,
    pub inbox: HashSet<usize>,
    /// The cursor of each subscription.
    pub cursors: HashMap<usize, u64>,
}

impl DatabaseContents {
    fn holds(&self, publish: usize) -> bool {
        self.sequences.contains_key(&publish) || self.inbox.contains(&publish)
    }
}

/// A replica's promotion, and exactly what it lost.
#[derive(Clone, Debug)]
pub struct Promotion {
    /// From the crash of the old primary until clients could reach the new one.
    pub outage: RangeInclusive<Duration>,
    /// The publishes that only the old primary held.
    pub lost_commits: HashSet<usize>,
    /// The sequences that only the old primary had given, by publish.
    pub lost_sequences: HashMap<usize, u64>,
    /// The cursors that the new primary started with.
    pub cursors: HashMap<usize, u64>,
}

impl Promotion {
    /// Compares the old primary with the new one. Both must have been read while no client could reach them.
    pub fn between(old: DatabaseContents, new: DatabaseContents, outage: RangeInclusive<Duration>) -> Self {
        let held = old.sequences.keys().chain(&old.inbox).copied();
        let lost_commits = held.filter(|publish| !new.holds(*publish)).collect();
        let mut lost_sequences = old.sequences;
        lost_sequences.retain(|publish, _| !new.sequences.contains_key(publish));
        Self { outage, lost_commits, lost_sequences, cursors: new.cursors }
    }
}

#[derive(Clone, Default)]
pub struct History {
    /// Whether events have keys, and some subscriptions send in parallel. Version 1 has neither.
    pub has_keys: bool,
    pub publishes: Vec<Publish>,
    /// The requests, in the order of their arrival.
    pub arrivals: Vec<Arrival>,
    /// Requests with a wrong signature, or a body that could not be read.
    pub unreadable: usize,
    pub faults: Vec<Fault>,
    pub promotions: Vec<Promotion>,
    /// The error of each SQL transaction that failed.
    pub sql_errors: Vec<String>,
    /// The longest that the statements of one SQL transaction took together.
    pub longest_sql: Duration,
}

impl History {
    pub fn order_of(&self, subscription: usize) -> Order {
        match subscription {
            8..10 | 30..42 if self.has_keys => Order::Key,
            42..48 if self.has_keys => Order::None,
            _ => Order::Feed,
        }
    }

    /// Splits a subscription's arrivals into lanes. A lane is a set of events that must stay in order: the whole feed,
    /// one key, or a single event if the subscription has no order.
    pub fn lanes<'a>(&self, subscription: usize, arrivals: &[&'a Arrival]) -> Vec<Vec<&'a Arrival>> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for arrival in arrivals {
            let lane = match self.order_of(subscription) {
                Order::Feed => None,
                Order::Key => key_of(arrival.events[0].publish),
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
