//! All that happened in a run, as seen from outside the workers. Times count from its start.

use std::time::Duration;

pub const REPOSITORIES: usize = 5;
pub const SUBSCRIPTIONS: usize = 50;

pub fn repository_of(subscription: usize) -> usize {
    subscription % REPOSITORIES
}

/// Whether it filters out the rare events.
pub fn is_picky(subscription: usize) -> bool {
    subscription % 7 == 6
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Acknowledged(Duration),
    /// The answer to the publish or the commit never came.
    Unknown,
    RolledBack,
}

/// Its place in the history is the number in its data.
#[derive(Clone, Debug)]
pub struct Publish {
    pub repository: usize,
    pub is_rare: bool,
    pub by_sql: bool,
    pub began: Duration,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug)]
pub struct Carried {
    pub sequence: u64,
    pub publish: usize,
    /// Of its part of the body.
    pub digest: u64,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub subscription: usize,
    pub at: Duration,
    pub events: Vec<Carried>,
    /// When it was answered with a 2xx, if it was.
    pub accepted_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `kill -9`, and a start on the same root.
    Kill,
    /// `kill -9`, and no start until its lease has run out.
    Loss,
    /// SIGSTOP past the lease.
    Freeze,
    Sigterm,
    DatabaseCrash,
    /// A worker's connections to the database are closed.
    Cut,
    /// They carry nothing until statements time out, and then all that was held back.
    Stall,
    /// The same, past the lease.
    Partition,
    Reload,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Kill,
        Self::Loss,
        Self::Freeze,
        Self::Sigterm,
        Self::DatabaseCrash,
        Self::Cut,
        Self::Stall,
        Self::Partition,
        Self::Reload,
    ];
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub began: Duration,
    pub ended: Duration,
    /// Those that its worker ran; all for the database.
    pub subscriptions: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct History {
    pub publishes: Vec<Publish>,
    /// In the order in which they came.
    pub arrivals: Vec<Arrival>,
    /// Requests with a wrong signature, or a body that could not be read.
    pub unreadable: usize,
    pub faults: Vec<Fault>,
}
