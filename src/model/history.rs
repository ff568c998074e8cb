//! Which database a worker is talking to, and what has happened to it.

use super::names::Sequence;
use super::words;

/// What to do about a hold. Every place that reports one says this.
pub const HOW_TO_END_A_HOLD: &str = "If this is now the real database, run `hookrail adopt`. If it is a copy, as for \
    staging, run `hookrail adopt --copy`, which drops the original's subscriptions, tokens and key, and keeps the events";

/// Names a database and all that descends from it, until one of them is adopted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation(pub String);

/// Names a stretch of time in which the database has not restarted, and its history has not changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Life(pub String);

words! {
    /// Why events may have been lost, so that their ids must be left out.
    HistoryChange {
        /// The timeline differs: a replica was promoted, or a backup was recovered to a point in time.
        Promotion = "promotion",
        /// The rows were loaded anew: from a dump, by logical replication or by `pg_upgrade`.
        Restore = "restore",
        /// The server has been through crash recovery, and may have started from a disk snapshot.
        Recovery = "recovery",
        Adoption = "adoption",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub life: Life,
    pub installation: Installation,
    /// Every new sequence is above this. It rises with each change.
    pub floor: Sequence,
    pub last_change: Option<HistoryChange>,
    /// The database may be a copy, so nothing is sent.
    pub held: bool,
}

impl History {
    /// Whether all that a worker learned under `earlier` still holds, but for the last cursors.
    pub fn continues(&self, earlier: &Self) -> bool {
        (&self.installation, self.floor, self.held) == (&earlier.installation, earlier.floor, earlier.held)
    }
}
