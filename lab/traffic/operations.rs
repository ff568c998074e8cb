//! The records of what an operator asked for during a run.

use std::ops::Range;
use std::time::Duration;

use super::history::{History, Order, Outcome, ReceivedEvent};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErasureTarget {
    /// The event of this publish.
    Event(usize),
    Key {
        repository: usize,
        key: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Erasure {
    pub target: ErasureTarget,
    pub began: Duration,
    pub ended: Duration,
    /// Whether the answer was 204. A call that failed may have erased its events all the same.
    pub succeeded: bool,
}

impl Erasure {
    /// Whether the call may have erased this event.
    pub fn may_cover(&self, history: &History, number: usize) -> bool {
        match self.target {
            ErasureTarget::Event(publish) => publish == number,
            ErasureTarget::Key { repository, key } => history.publishes.get(number).is_some_and(|publish| {
                publish.repository == repository && publish.began <= self.ended && history.key_of(number) == Some(key)
            }),
        }
    }

    /// Whether the call's answer promised that this event is erased.
    pub fn covers(&self, history: &History, number: usize) -> bool {
        let came_first = || matches!(history.publishes[number].outcome, Outcome::Acknowledged(at) if at <= self.began);
        self.succeeded
            && self.may_cover(history, number)
            && (matches!(self.target, ErasureTarget::Event(_)) || came_first())
    }
}

#[derive(Clone, Debug)]
pub enum Selection {
    Sequence(u64),
    /// The events with these timestamps, in microseconds.
    Period(Range<i64>),
}

#[derive(Clone, Debug)]
pub struct Resend {
    pub subscription: usize,
    pub selection: Selection,
    pub began: Duration,
    /// When the API said that the resend was over, and how many events it said were delivered.
    pub result: Option<(Duration, usize)>,
}

impl Resend {
    pub fn covers(&self, event: &ReceivedEvent) -> bool {
        match &self.selection {
            Selection::Sequence(sequence) => event.sequence == *sequence,
            Selection::Period(period) => event.stamp.is_some_and(|stamp| period.contains(&stamp)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct OrderChange {
    pub subscription: usize,
    pub order: Order,
    pub began: Duration,
    pub acknowledged_at: Option<Duration>,
}
