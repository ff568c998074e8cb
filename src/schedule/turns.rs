//! The queues of lanes that wait for a slot. Each kind of work has its own queue, and the kinds take turns, so that
//! none can starve another.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use super::lane::Lane;
use crate::model::progress::LaneId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turn {
    /// A test, a resend, or the retry of a parked event.
    #[default]
    Command,
    /// A lane that keeps up with the scan, or else the scan's next event.
    Live,
    /// A lane that is lagging, but not stuck.
    CatchUp,
    /// A stuck lane whose pause is over.
    Retry,
}

impl Turn {
    pub const COUNT: usize = 4;

    pub fn following(self) -> Self {
        match self {
            Self::Command => Self::Live,
            Self::Live => Self::CatchUp,
            Self::CatchUp => Self::Retry,
            Self::Retry => Self::Command,
        }
    }
}

#[derive(Default)]
pub struct Queues {
    pub live: VecDeque<LaneId>,
    pub catch_up: VecDeque<LaneId>,
    pub retries: BTreeSet<(Instant, LaneId)>,
}

impl Queues {
    pub fn add(&mut self, id: LaneId, lane: &Lane) {
        match (&lane.retrying, lane.lag) {
            (Some(retrying), _) => {
                self.retries.insert((retrying.due, id));
            }
            (None, None) => self.live.push_back(id),
            // A lagging lane keeps its turn while it has events in memory, so that few such lanes hold any.
            (None, Some(_)) if !lane.queue.is_empty() => self.catch_up.push_front(id),
            (None, Some(_)) => self.catch_up.push_back(id),
        }
    }

    pub fn remove(&mut self, id: &LaneId) {
        self.live.retain(|other| other != id);
        self.catch_up.retain(|other| other != id);
        self.retries.retain(|(_, other)| other != id);
    }
}
