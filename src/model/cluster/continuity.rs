//! The identity of the database, by which a worker notices that it was restarted, restored, promoted or copied.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::names::{Repository, Sequence};
use crate::model::string_enum;
use crate::model::time::Timestamp;
use crate::model::token::TokenHash;

/// The advice in every message that says that delivery is on hold because the database may be a copy.
pub const HOW_TO_END_A_COPY_HOLD: &str = "If this is now the real database, run `hookrail adopt`. If it is a copy, as for \
    staging, run `hookrail adopt --copy`, which drops the original's subscriptions, tokens and key, and keeps the events";

/// Identifies a database together with its replicas and copies, until one of those is adopted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation(pub String);

/// Identifies a period in which the database has not restarted, and has had no [`Discontinuity`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerStartId(pub String);

string_enum! {
    /// What happened to the database. Events may have been lost by it, so their sequences must not be given out again.
    Discontinuity {
        /// The timeline differs: a replica was promoted, or a backup was recovered to a point in time.
        Promotion = "promotion",
        /// The rows were loaded into another database: from a dump, by logical replication or by `pg_upgrade`.
        Restore = "restore",
        /// The server has been through crash recovery, and may have started from a disk snapshot.
        Recovery = "recovery",
        /// The server has restarted, and no worker can prove that its files were not replaced by older ones.
        Restart = "restart",
        Adoption = "adoption",
    }
}

string_enum! {
    /// Why a worker may know that a server which has restarted has lost nothing. See `hookrail.proves_continuity`.
    Witness { Private = "private", Stopped = "stopped", Running = "running" }
}

/// What tells the original's workers from those of a copy, besides the address at which they reach the database.
#[derive(Clone)]
pub struct WorkerIdentity {
    /// The installations that this worker or its root has delivered for, oldest first.
    pub known_installations: Arc<[Installation]>,
    /// `None` if a worker would make a new one.
    pub admin_token: Option<TokenHash>,
}

/// What a worker knows about its database, as of its last examination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Continuity {
    pub server_start: ServerStartId,
    pub installation: Installation,
    /// The sequence floor when this worker started, or when the database last lost something that it had seen.
    pub base_floor: Sequence,
    /// The database may be a copy, so nothing is sent.
    pub copy_hold: bool,
}

impl Continuity {
    /// Whether all that a worker learned under `earlier` is still true, except that the latest saves of cursors may be
    /// lost.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.installation == earlier.installation
            && self.base_floor == earlier.base_floor
            && self.copy_hold == earlier.copy_hold
    }
}

/// How far an installation had got when a worker last saw it. If the database is later found behind this point, it
/// was restored and has lost events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub installation: Installation,
    /// Every new sequence is above this one. Each discontinuity raises it.
    pub floor: Sequence,
    /// The highest value of `feeds.moved`, which rises with every append to any feed.
    pub last_move: i64,
    /// Rises with every change to subscriptions or leases.
    #[serde(default)]
    pub change_count: i64,
    /// The last worker made this checkpoint as it stopped, so no sequence was assigned after it. Any other checkpoint
    /// can show that events were lost, but not that none were.
    #[serde(default)]
    pub is_final: bool,
    /// New events raise `last_move` in a restored database too, but they cannot bring this event back.
    pub last_event: Option<EventMark>,
}

/// Identifies an event even after a restore, which may have given its sequence to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventMark {
    pub repository: Repository,
    pub sequence: Sequence,
    pub timestamp: Timestamp,
}
