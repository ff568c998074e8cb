//! What is stored of a subscription's progress. An event is done after a 2xx, once it is parked, or
//! because the subscription does not want it.

use super::attempt::Failure;
use super::event::Event;
use super::names::{EventKey, Sequence};
use super::order::Order;
use super::time::Timestamp;
use super::words;

words! {
    /// Why a subscription sends nothing, keeping its backlog.
    Hold { Paused = "paused", Disabled = "disabled" }
}

words! {
    State { Active = "active", Failing = "failing", Paused = "paused", Disabled = "disabled", Detached = "detached" }
}

impl State {
    pub fn sends(self) -> bool {
        matches!(self, Self::Active | Self::Failing)
    }
}

words! {
    /// Why a subscription that sends in parallel begins no new events.
    WaitsFor {
        /// It is down, or has asked for a pause.
        Receiver = "receiver",
        /// Too many are stuck or far behind.
        Keys = "keys",
        /// A tenant's subscription has as many parked events as it may have.
        Parked = "parked",
    }
}

/// A subscription begins no new events while this many of its lanes lag.
pub const MAX_LAGGING: usize = 2500;
/// With this many parked, a tenant's subscription goes on retrying an event that it would park.
pub const MAX_PARKED_OF_TENANT: u32 = 10_000;

words! {
    /// What someone has asked a subscription's owner to send, between its own requests.
    CommandKind { Test = "test", Retry = "retry", RetryAll = "retry_all", Resend = "resend", ResendMany = "resend_many" }
}

impl CommandKind {
    /// Whether it sends many events, while nobody waits for its answer.
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::RetryAll | Self::ResendMany)
    }
}

/// The last move of the cursor backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replay {
    /// The events up to here had had their turn before.
    pub through: Sequence,
    /// They go one request at a time.
    pub is_serial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub id: i64,
    pub kind: CommandKind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Every event up to here is done.
    pub cursor: Sequence,
    pub hold: Option<Hold>,
    /// Failed attempts since it began failing.
    pub failures: u32,
    /// In the `feed` order, the failed attempts at the next event. In the others, the pauses in a row
    /// of the whole subscription. The length of the pause goes by this.
    pub tries: u32,
    /// In the `feed` order, the tries that count toward `retry.limit`. In the others, the lanes in a row
    /// whose first attempt failed.
    pub strikes: u32,
    pub failure: Option<Failure>,
    /// Ends when nothing is stuck, and there has been a success or a skip. Alerts go by this.
    pub failing_since: Option<Timestamp>,
    /// Ends only with a success or a resume. `disableAfter` goes by this.
    pub unsuccessful_since: Option<Timestamp>,
    /// Until then the whole subscription waits.
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
}

/// What is done past the cursor, where events may overtake each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The order in force. A new one begins once nothing is left in the window.
    pub order: Order,
    pub window: Option<Window>,
}

/// An event up to the frontier is done, unless it is open or past the cursor of its [`LaggingLane`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub frontier: Sequence,
    /// In rising order.
    pub open: Vec<Sequence>,
    /// How many events up to the frontier are not done.
    pub undone: i64,
}

/// Names the events that are sent one after the other: all of them, those of a key, or a single one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub key: Option<EventKey>,
    /// Set in the order `none`.
    pub event: Option<Sequence>,
}

impl LaneId {
    pub fn of(event: &Event, order: Order) -> Self {
        Self::new(event.sequence, event.content.key.as_ref(), order)
    }

    pub fn new(sequence: Sequence, key: Option<&EventKey>, order: Order) -> Self {
        match order {
            Order::Feed => Self::default(),
            Order::Key => Self { key: key.cloned(), event: None },
            Order::None => Self { key: key.cloned(), event: Some(sequence) },
        }
    }
}

/// A lane that is stuck or far behind. It has a cursor of its own, so its events need no other record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaggingLane {
    pub id: LaneId,
    /// The lane's events up to here are done. If it is stuck, that is on the very next sequence.
    pub cursor: Sequence,
    pub stuck: Option<Stuck>,
}

/// The failed attempts at a lane's first event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub tries: u32,
    /// The tries that count toward `retry.limit`.
    pub strikes: u32,
    pub failure: Failure,
    pub since: Timestamp,
    /// None means at once.
    pub next_attempt_at: Option<Timestamp>,
}

impl Progress {
    pub fn state(&self, detached: bool) -> State {
        match self.hold {
            _ if detached => State::Detached,
            Some(Hold::Paused) => State::Paused,
            Some(Hold::Disabled) => State::Disabled,
            None if self.failing_since.is_some() => State::Failing,
            None => State::Active,
        }
    }

    /// Puts the cursor elsewhere. The event that is then next in line starts afresh.
    pub fn move_to(&mut self, cursor: Sequence) {
        if cursor != self.cursor {
            (self.cursor, self.tries, self.strikes, self.next_attempt_at) = (cursor, 0, 0, None);
        }
    }

    /// The event that was failing is skipped, and no other waits.
    pub fn settle(&mut self) {
        (self.failures, self.failure, self.failing_since) = (0, None, None);
    }

    /// Ends a hold, and forgets all failures. Returns whether there was a hold.
    pub fn resume(&mut self) -> bool {
        let was_held = self.hold.is_some();
        if was_held {
            *self = Self { cursor: self.cursor, last_success_at: self.last_success_at, ..Self::default() };
        }
        was_held
    }
}
