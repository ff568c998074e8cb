//! What a load brings from the database.

use std::sync::Arc;

use super::operator_change::OperatorChange;
use super::version::Version;
use crate::model::names::{EventKey, Sequence};
use crate::model::progress::{LaggingLane, LaneId, Position, Progress, Replay, RetryState};
use crate::model::subscription::Subscription;

/// A subscription's delivery state as it is in the database.
#[derive(Clone, Debug, Default)]
pub struct StoredState {
    pub version: Version,
    pub progress: Progress,
    pub retry_state: RetryState,
    pub position: Position,
    /// The lagging lanes, sorted by id. A load leaves them out if the version is the one that the schedule knows.
    pub lagging: Vec<LaggingLane>,
    /// What operators have done since the version that the schedule knows, oldest first.
    pub operator_changes: Vec<OperatorChange>,
    /// How many attempts have ever been added to the history.
    pub attempt_count: i64,
    /// No parked event has a higher sequence than this.
    pub last_parked: Sequence,
    pub has_commands: bool,
    /// The database's count of changes to all subscriptions and leases.
    pub change_count: i64,
    /// The value of `change_count` at the last erasure in the subscription's feed.
    pub last_erasure: i64,
    pub replay: Replay,
    /// How many events are parked, if the subscription is a tenant's.
    pub parked_of_tenant: Option<u32>,
}

impl StoredState {
    /// Returns the stored frontier, which is the cursor if there is no window.
    pub fn frontier(&self) -> Sequence {
        self.position.window.as_ref().map_or(self.progress.cursor, |window| window.frontier)
    }

    pub fn is_done(&self, sequence: Sequence, key: Option<&EventKey>) -> bool {
        let Some(window) = self.position.window.as_ref().filter(|_| sequence > self.progress.cursor) else {
            return sequence <= self.progress.cursor;
        };
        let lane = LaneId::new(sequence, key, self.position.order);
        let row = self.lagging.binary_search_by(|row| row.id.cmp(&lane)).ok().map(|index| &self.lagging[index]);
        sequence <= window.frontier
            && window.open.binary_search(&sequence).is_err()
            && row.is_none_or(|row| sequence <= row.cursor)
    }

    /// Whether this event has failed, and waits for a retry.
    pub fn is_stuck_on(&self, sequence: Sequence) -> bool {
        match self.retry_state {
            RetryState::Lane(tries) => tries.failed > 0 && self.progress.cursor == sequence.previous(),
            RetryState::Breaker(_) => {
                self.lagging.iter().any(|row| row.stuck.is_some() && row.cursor == sequence.previous())
            }
        }
    }
}

/// The result of a [`super::Step::Load`].
pub struct Loaded {
    pub stored: StoredState,
    pub subscription: Arc<Subscription>,
}
