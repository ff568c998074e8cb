//! The identity of the database, by which a worker notices that it was restarted, restored, promoted or copied.

use serde::{Deserialize, Serialize};

use super::names::{Repository, Sequence};
use super::time::Timestamp;
use super::words;

/// The advice in every message that says that delivery is on hold because the database may be a copy.
pub const HOW_TO_END_A_HOLD: &str = "If this is now the real database, run `hookrail adopt`. If it is a copy, as for \
    staging, run `hookrail adopt --copy`, which drops the original's subscriptions, tokens and key, and keeps the events";

/// Identifies a database together with its replicas and copies, until one of those is adopted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation(pub String);

/// Identifies a period in which the database has not restarted, and its history has not changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseRunId(pub String);

words! {
    /// What happened to the database. Events may have been lost by it, so their sequences must not be given out again.
    HistoryChange {
        /// The timeline differs: a replica was promoted, or a backup was recovered to a point in time.
        Promotion = "promotion",
        /// The rows were loaded into another database: from a dump, by logical replication or by `pg_upgrade`.
        Restore = "restore",
        /// The server has been through crash recovery, and may have started from a disk snapshot.
        Recovery = "recovery",
        Adoption = "adoption",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub life: DatabaseRunId,
    pub installation: Installation,
    /// Every new sequence is above this one. Each change of history raises it.
    pub floor: Sequence,
    pub last_change: Option<HistoryChange>,
    /// The database may be a copy, so nothing is sent.
    pub held: bool,
}

impl History {
    /// Whether all that a worker learned under `earlier` is still true, except that the latest saves of cursors may be
    /// lost.
    pub fn continues(&self, earlier: &Self) -> bool {
        (&self.installation, self.floor, self.held) == (&earlier.installation, earlier.floor, earlier.held)
    }
}

/// How far an installation had got when a worker last saw it. If the database is later found behind this point, it
/// was restored and has lost events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub installation: Installation,
    pub floor: Sequence,
    /// The highest value of `feeds.moved`, which rises with every append to any feed.
    pub last_move: i64,
    /// New events raise `last_move` in a restored database too, but they cannot bring this event back.
    pub last_event: Option<EventMark>,
}

/// Identifies an event across histories, in which its sequence may have been given to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventMark {
    pub repository: Repository,
    pub sequence: Sequence,
    pub timestamp: Timestamp,
}
