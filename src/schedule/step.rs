//! The steps that a [`super::Schedule`] asks its actor to carry out, and the data that goes with them.

use std::sync::Arc;
use std::time::Instant;

use super::breaker::PauseNumber;
use super::slots::RequestId;
use super::version::Version;
use crate::model::attempt::{Attempt, Trigger};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::{Command, LaggingLane, LaneId, Position, Progress, RetryState};
use crate::model::time::Timestamp;

/// Whether the worker lets the subscription start a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permit {
    /// Finish the requests in flight, save their outcomes, and stop.
    Stop,
    /// Start no request, because the lease would end before its deadline or the repository has used up a share.
    Wait,
    /// The repository has nearly used up a share. Send one small request at a time, and do not read ahead.
    Throttled,
    Send,
}

/// What the actor is to do. It reports the result of each step but the last two by calling the named method of the
/// schedule. Several steps may run at once.
#[derive(Debug)]
pub enum Step {
    /// Load the stored state, of which the schedule knows this version. Answered by `loaded`.
    Load(Version),
    /// Answered by `saved` or `save_unconfirmed`.
    Save(Arc<Save>),
    /// Read a page once the feed has events after this sequence. It replaces any earlier `ReadFeed`. Answered by
    /// `page_read`.
    ReadFeed(Sequence),
    /// Read the open events with these sequences. Answered by `open_read`.
    ReadOpen(Vec<Sequence>),
    /// Answered by `lane_read`.
    ReadLane(LaneRead),
    /// Answered by `erased_read`. The actor then cancels the requests that this returns.
    ReadErased(ErasureCheck),
    /// Answered by `command_read`.
    ReadCommand,
    /// Make one request, with `rest` as the other events of a batch. Answered by `attempt_ended` or
    /// `attempt_abandoned`.
    Send {
        flight: InFlight,
        first: Event,
        rest: Vec<Event>,
    },
    /// There is nothing to do until a result comes, or until the given time.
    Wait(Option<Instant>),
    Stop,
}

/// Asks for the first `most` events that a lane has in `(after, through]`.
#[derive(Clone, Debug)]
pub struct LaneRead {
    pub lane: LaneId,
    pub after: Sequence,
    pub through: Sequence,
    pub most: usize,
}

/// The range `(after, through]` in which a lagging lane has events that are neither done nor in its queue.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnreadRange {
    pub lane: LaneId,
    pub after: Sequence,
    pub through: Sequence,
}

/// Asks which of a schedule's events have been erased. An erased event has lost its key and belongs to no lane, so the
/// unread events of lagging lanes are counted again too.
#[derive(Debug)]
pub struct ErasureCheck {
    /// The events that are queued, open or in flight, and those that lanes are stuck on.
    pub held: Vec<Sequence>,
    pub unread_ranges: Vec<UnreadRange>,
}

#[derive(Default)]
pub struct ErasureFindings {
    /// The erased ones among the `held` events, in ascending order.
    pub erased: Vec<Sequence>,
    /// How many events are left in each of the ranges that were asked about.
    pub left: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendReason {
    /// The first try of the events that are next in their lane.
    Live,
    Retry,
    Command(Command),
}

/// A request in flight. It occupies a slot and its lane until its outcome is saved.
#[derive(Clone, Debug)]
pub struct InFlight {
    pub id: RequestId,
    pub reason: SendReason,
    pub trigger: Trigger,
    /// The sequences of the request's events.
    pub sequences: Arc<[Sequence]>,
    pub bytes: usize,
    pub(super) lane: LaneId,
    /// No other request may begin while this one is in flight.
    pub(super) is_exclusive: bool,
    /// The circuit breaker's last pause before the request began.
    pub(super) after_pause: PauseNumber,
}

impl InFlight {
    /// Whether the request is a batch that lacks some sequence between its first and its last.
    pub fn has_gaps(&self) -> bool {
        self.sequences.windows(2).any(|pair| pair[0].next() != pair[1])
    }
}

/// An attempt and its consequences, to be saved and logged.
#[derive(Clone, Debug)]
pub struct AttemptRecord {
    pub flight: InFlight,
    pub attempt: Attempt,
    /// The attempt's event is out of retries, and must be added to the parked events.
    pub parks: bool,
    pub disables: bool,
    /// The attempt belongs to a bulk resend, which will try its event again.
    pub is_tried_again: bool,
    /// The attempt is the success that ended the subscription's failing state.
    pub recovers: bool,
    /// The number of failed attempts since the subscription began failing.
    pub failures: u32,
    /// When the attempt's event is tried again.
    pub next_attempt_at: Option<Timestamp>,
    /// The attempt is in the history already, through a save that took effect but was not confirmed.
    pub is_recorded: bool,
}

/// One atomic write. It takes effect only if the stored version is still `version`.
#[derive(Clone, Debug)]
pub struct Save {
    pub version: Version,
    pub progress: Progress,
    pub retry_state: RetryState,
    pub position: Position,
    /// The rows of lagging lanes to insert or update.
    pub lagging: Vec<LaggingLane>,
    /// The lanes that are no longer lagging, whose rows are deleted.
    pub caught_up: Vec<LaneId>,
    pub records: Vec<AttemptRecord>,
    /// Delivered events that may be among the parked ones, and must be removed from those.
    pub unparks: Vec<Sequence>,
    /// The save is a single success in the `feed` order, and changes only the cursor and the time of the last success.
    /// A cheaper statement can write it.
    pub is_plain_success: bool,
}

impl Save {
    /// The attempts to add to the history. Their ids follow on from `version.writes`.
    pub fn new_records(&self) -> impl Iterator<Item = &AttemptRecord> {
        self.records.iter().filter(|record| !record.is_recorded)
    }

    /// Whether the save also parks or unparks events, disables the subscription or completes an attempt of a command.
    pub fn has_effects(&self) -> bool {
        let has_effect =
            |it: &AttemptRecord| it.parks || it.disables || matches!(it.flight.reason, SendReason::Command(_));
        !self.unparks.is_empty() || self.records.iter().any(has_effect)
    }

    /// Returns how much the save adds to [`Version::writes`]: one for each new attempt, and at least one.
    pub fn writes(&self) -> i64 {
        self.new_records().count().max(1) as i64
    }
}
