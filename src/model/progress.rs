//! A subscription's stored progress. An event is done after a 2xx, once it is parked, or when the filter rejects it.
//! [`crate::schedule`] defines the other terms, such as lane, frontier and window.

use super::attempt::Failure;
use super::event::Event;
use super::names::{EventKey, Sequence};
use super::order::Order;
use super::string_enum;
use super::time::Timestamp;

string_enum! {
    /// Why a subscription sends nothing. It keeps its backlog meanwhile.
    Suspension { Paused = "paused", Disabled = "disabled" }
}

string_enum! {
    State { Active = "active", Failing = "failing", Paused = "paused", Disabled = "disabled", Detached = "detached" }
}

impl State {
    pub fn sends(self) -> bool {
        matches!(self, Self::Active | Self::Failing)
    }
}

string_enum! {
    /// Why a subscription holds back new events, or does not park those that fail.
    WaitsFor {
        /// The receiver is down, or has asked for a pause.
        Receiver = "receiver",
        /// Too many keys are stuck or far behind.
        Keys = "keys",
        /// A tenant's subscription has as many parked events as it may have.
        Parked = "parked",
    }
}

/// A subscription starts no new events while this many of its lanes are lagging.
pub const MAX_LAGGING: usize = 2500;
/// A tenant's subscription with this many parked events keeps retrying an event instead of parking it.
pub const MAX_PARKED_OF_TENANT: u32 = 10_000;

string_enum! {
    /// A request that someone has asked the worker to send, in turn with the subscription's live events.
    CommandKind { Test = "test", Retry = "retry", RetryAll = "retry_all", Resend = "resend", ResendMany = "resend_many" }
}

impl CommandKind {
    /// Whether the command sends many events in the background, with no caller waiting for its result.
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::RetryAll | Self::ResendMany)
    }
}

/// The last replay, which is a move of the cursor backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replay {
    /// The events up to this sequence had been reached before the replay, so their attempts have the trigger `replay`.
    pub through: Sequence,
    /// Those events are sent one request at a time, whatever the concurrency.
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
    pub suspension: Option<Suspension>,
    /// The number of failed attempts since the subscription began failing.
    pub failures: u32,
    pub failure: Option<Failure>,
    /// Cleared when nothing is stuck and there has been a success or a skip. Alerts are based on it.
    pub failing_since: Option<Timestamp>,
    /// Cleared only by a success or a resume. `disableAfter` is measured from it.
    pub unsuccessful_since: Option<Timestamp>,
    /// The whole subscription waits until this time.
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
}

/// What the subscription's next pause, [`Progress::next_attempt_at`], is computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryState {
    /// The `feed` order waits for its one lane.
    Lane(Tries),
    /// The other orders wait for the circuit breaker. Each of their stuck lanes has [`Tries`] of its own.
    Breaker(BreakerState),
}

impl Default for RetryState {
    fn default() -> Self {
        Self::Lane(Tries::default())
    }
}

/// Counts the failed attempts at a lane's first event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// All of them. The length of the lane's next pause depends on it.
    pub failed: u32,
    /// Those that count toward `retry.limit`.
    pub toward_limit: u32,
}

/// The part of the circuit breaker that outlasts a change of owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BreakerState {
    /// The number of consecutive pauses with no success between them. The length of the next one depends on it.
    pub pauses: u32,
    /// How many lanes have had a first attempt fail since the last success, not counting failures that the event was to
    /// blame for.
    pub failed_lanes: u32,
}

/// Says which events past the cursor are done, in the orders that let events overtake each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The order in force. An edited order takes effect once nothing is left in the window.
    pub order: Order,
    pub window: Option<Window>,
}

/// An event up to the frontier is done, unless it is open or past the cursor of its [`LaggingLane`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub frontier: Sequence,
    /// The events up to the frontier that are not done and not in a lagging lane, in ascending order.
    pub open: Vec<Sequence>,
    /// How many events up to the frontier are not done.
    pub undone: i64,
}

/// Identifies a lane. Both fields are `None` for the one lane of the `feed` order, and in the order `key` for the lane
/// of events without a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub key: Option<EventKey>,
    /// The lane's only event, in the order `none`.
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
    /// The lane's events up to this sequence are done. If the lane is stuck, the stuck event is `cursor + 1`.
    pub cursor: Sequence,
    pub stuck: Option<Stuck>,
}

/// The failed attempts at a lane's first event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub tries: Tries,
    pub failure: Failure,
    pub since: Timestamp,
    /// `None` means that the retry is due at once.
    pub next_attempt_at: Option<Timestamp>,
}

impl Progress {
    /// Whether there has been a failure that the subscription has not recovered from.
    pub fn has_failed(&self) -> bool {
        self.failing_since.is_some() || self.unsuccessful_since.is_some()
    }

    pub fn state(&self, detached: bool) -> State {
        match self.suspension {
            _ if detached => State::Detached,
            Some(Suspension::Paused) => State::Paused,
            Some(Suspension::Disabled) => State::Disabled,
            None if self.failing_since.is_some() => State::Failing,
            None => State::Active,
        }
    }
}
