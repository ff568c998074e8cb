//! What a [`super::Schedule`] asks for, and what it is told.

use std::sync::Arc;
use std::time::Instant;

use crate::model::attempt::{Attempt, Trigger};
use crate::model::event::Event;
use crate::model::names::{EventKey, Sequence};
use crate::model::order::Order;
use crate::model::progress::{Command, LaggingLane, LaneId, Position, Progress, Replay};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;

/// Whether the worker lets the subscription start a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permit {
    /// Finish the requests that are out, save their outcomes, and stop.
    Stop,
    /// Its lease would end before the request's deadline, or its repository has used up a share.
    Wait,
    /// Its repository is near the end of a share: one small request at a time, and no reading ahead.
    Sparing,
    Send,
}

/// Each step but the last two is answered by a call on the schedule. Several may be under way at once.
#[derive(Debug)]
pub enum Step {
    /// Answered by `loaded`. It carries the version that is known.
    Load(Version),
    /// Answered by `saved` or `save_unconfirmed`.
    Save(Arc<Save>),
    /// Answered by `page_read`, once the feed has events after this sequence. It replaces any earlier such step.
    ReadFeed(Sequence),
    /// Answered by `open_read`.
    ReadOpen(Vec<Sequence>),
    /// Answered by `lane_read`.
    ReadLane(LaneRead),
    /// Answered by `erased_read`.
    ReadErased(ErasureCheck),
    /// Answered by `command_read`.
    ReadCommand,
    /// One request. Answered by `attempt_ended` or `attempt_abandoned`.
    Send {
        flight: Flight,
        first: Event,
        rest: Vec<Event>,
    },
    /// There is nothing to do until an answer comes, or until then.
    Wait(Option<Instant>),
    Stop,
}

/// Asks for the first events of a lane after `after`, up to `through`.
#[derive(Clone, Debug)]
pub struct LaneRead {
    pub lane: LaneId,
    pub after: Sequence,
    pub through: Sequence,
    pub most: usize,
}

/// The events of a lagging lane that are neither done nor in its queue.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnreadRange {
    pub lane: LaneId,
    pub after: Sequence,
    pub through: Sequence,
}

/// Asks what an erasure has left of the events that the lanes have.
#[derive(Debug)]
pub struct ErasureCheck {
    pub held: Vec<Sequence>,
    pub after: Sequence,
    pub stretches: Vec<UnreadRange>,
}

pub struct ErasureFindings {
    /// Those that are erased of the held events and of the first one after `after`, in rising order.
    pub erased: Vec<Sequence>,
    /// How many events each stretch has left.
    pub left: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendReason {
    /// The first try of the events that are next in their lane.
    Live,
    Retry,
    Command(Command),
}

/// A request. It takes up a slot and its lane until its outcome is saved.
#[derive(Clone, Debug)]
pub struct Flight {
    pub reason: SendReason,
    pub trigger: Trigger,
    /// Of its events.
    pub sequences: Vec<Sequence>,
    pub bytes: usize,
    pub(super) lane: LaneId,
    /// No other request begins while it is out.
    pub(super) is_exclusive: bool,
    /// What these were when it began.
    pub(super) last_erasure: i64,
    pub(super) epoch: i64,
    pub(super) response_generation: u32,
    pub(super) wake_generation: u32,
    pub(super) breaker_generation: u32,
}

impl Flight {
    /// Whether it is a batch that lacks some sequence between its first and its last.
    pub fn has_gaps(&self) -> bool {
        self.sequences.windows(2).any(|pair| pair[0].next() != pair[1])
    }
}

/// An attempt, and what followed from it.
#[derive(Clone, Debug)]
pub struct Record {
    pub flight: Flight,
    pub attempt: Attempt,
    /// Its event is given up, and is to be copied to the parked ones.
    pub parks: bool,
    pub disables: bool,
    /// A resend of many events tries this one again.
    pub is_tried_again: bool,
    /// It ended the subscription's failing.
    pub recovers: bool,
    /// The subscription's failed attempts so far, and when this one's event is tried again.
    pub failures: u32,
    pub next_attempt_at: Option<Timestamp>,
    /// It is in the history already, through a save whose answer was lost.
    pub is_recorded: bool,
}

/// Names one state of a subscription's stored progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Rises with each new owner, and when an operator moves the cursor.
    pub epoch: i64,
    /// Rises with any other change that the owner must read.
    pub revision: i64,
    /// Rises with each of the owners' saves, by [`Save::writes`].
    pub writes: i64,
}

/// One write. It takes effect whole, and only if the stored version is still `version`.
#[derive(Clone, Debug)]
pub struct Save {
    pub version: Version,
    pub progress: Progress,
    pub position: Position,
    pub lagging: Vec<LaggingLane>,
    /// The lanes that no longer lag.
    pub caught_up: Vec<LaneId>,
    pub records: Vec<Record>,
    /// Events that were delivered, and may have been parked before.
    pub unparks: Vec<Sequence>,
    /// Events that may have been erased while their request was out. Then its answer must not be kept.
    pub maybe_erased: Vec<Sequence>,
    /// It is one success of the `feed` order, which changes only the cursor and the time of the last success.
    pub is_plain_success: bool,
}

impl Save {
    /// The attempts to add to the history. Their ids follow on from `version.writes`.
    pub fn new_records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| !record.is_recorded)
    }

    /// Whether it also parks or unparks events, disables the subscription, answers a command or follows an erasure.
    pub fn has_effects(&self) -> bool {
        let has_effect = |it: &Record| it.parks || it.disables || matches!(it.flight.reason, SendReason::Command(_));
        !self.unparks.is_empty() || !self.maybe_erased.is_empty() || self.records.iter().any(has_effect)
    }

    pub fn writes(&self) -> i64 {
        self.new_records().count().max(1) as i64
    }
}

/// What the database has.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub version: Version,
    pub progress: Progress,
    pub position: Position,
    /// In the order of their ids. Left out if the version is the known one.
    pub lagging: Vec<LaggingLane>,
    /// Rises each time that an operator ends the waits for a retry.
    pub wakes: i64,
    pub last_parked: Sequence,
    pub has_commands: bool,
    /// How many changes to any subscription or lease there have been.
    pub change_count: i64,
    /// What that count was at the last erasure in its feed.
    pub last_erasure: i64,
    pub replay: Replay,
    /// How many events are parked, if the subscription is a tenant's.
    pub parked_of_tenant: Option<u32>,
}

impl Stored {
    /// The sequence past which no event has had its turn.
    pub fn frontier(&self) -> Sequence {
        self.position.window.as_ref().map_or(self.progress.cursor, |window| window.frontier)
    }

    pub fn is_done(&self, sequence: Sequence, key: Option<&EventKey>) -> bool {
        let Some(window) = self.position.window.as_ref().filter(|_| sequence > self.progress.cursor) else {
            return sequence <= self.progress.cursor;
        };
        let lane = LaneId::new(sequence, key, self.position.order);
        let row = self.lagging.binary_search_by(|row| row.id.cmp(&lane)).ok().map(|place| &self.lagging[place]);
        sequence <= window.frontier
            && window.open.binary_search(&sequence).is_err()
            && row.is_none_or(|row| sequence <= row.cursor)
    }

    /// Whether this event has failed, and waits for a retry.
    pub fn is_stuck_on(&self, sequence: Sequence) -> bool {
        match self.position.order {
            Order::Feed => self.progress.tries > 0 && self.progress.cursor == sequence.previous(),
            _ => self.lagging.iter().any(|row| row.stuck.is_some() && row.cursor == sequence.previous()),
        }
    }
}

pub struct Loaded {
    pub stored: Stored,
    pub subscription: Arc<Subscription>,
}
