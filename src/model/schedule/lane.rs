//! The events that are sent one after the other, and that the scan has reached.

use std::collections::VecDeque;
use std::time::Instant;

use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::Stuck;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    /// It waits for its turn.
    Queued,
    Reading,
    /// A request is out, or its outcome is not saved yet.
    Sending,
}

/// How much of a lagging lane is at hand. The rest is read from the database when its turn comes.
#[derive(Clone, Copy)]
pub struct Lag {
    /// The lane's queue has all its events up to here that are not done.
    pub read_through: Sequence,
    /// The scan has passed over none of its events after this.
    pub last_passed: Sequence,
}

pub struct Retrying {
    pub stuck: Stuck,
    pub due: Instant,
    /// The brake's run that the last failure was in, unless the event was to blame. If that run turns out to be an
    /// outage, its end ends this wait.
    pub failure_run: Option<u32>,
}

#[derive(Default)]
pub struct Lane {
    /// The first of its events that are not done. A lane that does not lag has all of them here.
    pub queue: VecDeque<Event>,
    pub lag: Option<Lag>,
    pub retrying: Option<Box<Retrying>>,
    pub activity: Activity,
}

impl Lane {
    /// The sequence up to which its events are done. `None` if it has none left.
    pub fn cursor(&self) -> Option<Sequence> {
        self.queue.front().map(|first| first.sequence.previous()).or(self.lag.map(|lag| lag.read_through))
    }

    /// Whether it has nothing left to send or to retry.
    pub fn is_finished(&self) -> bool {
        self.cursor().is_none() && self.retrying.is_none()
    }

    /// Whether it has events that are neither done nor in its queue.
    pub fn has_unread(&self) -> bool {
        self.lag.is_some_and(|lag| lag.read_through < lag.last_passed)
    }

    pub fn stuck(&self) -> Option<&Stuck> {
        self.retrying.as_ref().map(|retrying| &retrying.stuck)
    }
}
