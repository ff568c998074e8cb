//! One lane: a series of events that are sent one at a time, in order.

use std::collections::VecDeque;
use std::time::Instant;

use super::breaker::FailureRun;
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::Stuck;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    /// The lane is in one of the queues that wait for a slot.
    Queued,
    /// The lane's next events are being read from the database.
    Reading,
    /// The lane has a request in flight, or one whose outcome is not saved yet.
    Sending,
}

/// Says which events of a lagging lane are in memory. The rest are read from the database when the lane gets its turn.
#[derive(Clone, Copy)]
pub struct Lag {
    /// The lane's queue holds all of its events up to this sequence that are not done.
    pub read_through: Sequence,
    /// The lane has no events between this sequence and the frontier.
    pub last_passed: Sequence,
}

/// A stuck lane's failures so far, and when its retry is due.
pub struct Retrying {
    pub stuck: Stuck,
    pub due: Instant,
    /// The run of failures that the last one belongs to, or `None` if the event itself was to blame. If that run
    /// turns out to be an outage, the lane is retried as soon as the outage ends.
    pub failure_run: Option<FailureRun>,
}

#[derive(Default)]
pub struct Lane {
    /// The lane's earliest events that are not done. Unless the lane is lagging, these are all that it has up to the
    /// frontier.
    pub queue: VecDeque<Event>,
    pub lag: Option<Lag>,
    pub retrying: Option<Box<Retrying>>,
    pub activity: Activity,
}

impl Lane {
    /// Returns the sequence up to which the lane's events are done, or `None` if it has no events left.
    pub fn cursor(&self) -> Option<Sequence> {
        self.queue.front().map(|first| first.sequence.previous()).or(self.lag.map(|lag| lag.read_through))
    }

    /// Whether the lane has nothing left to send or to retry.
    pub fn is_finished(&self) -> bool {
        self.cursor().is_none() && self.retrying.is_none()
    }

    /// Whether the lane has events that must still be read from the database.
    pub fn has_unread(&self) -> bool {
        self.lag.is_some_and(|lag| lag.read_through < lag.last_passed)
    }

    pub fn stuck(&self) -> Option<&Stuck> {
        self.retrying.as_ref().map(|retrying| &retrying.stuck)
    }
}
