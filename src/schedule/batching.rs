//! Decides how large a batch may be. A refused batch is halved, which finds both the size that the receiver accepts and
//! any single event that it does not.

use std::time::{Duration, Instant};

use crate::model::attempt::{ErrorCode, Outcome};
use crate::model::event::Event;
use crate::model::names::Sequence;

/// The limit of 4 MiB for a request, less the batch's own fields.
pub const MAX_BATCH_BYTES: usize = (4 << 20) - 128;
/// A size limit that was learned from a refusal doubles at this interval, since the refusal may have had another cause.
const CEILING_DOUBLES_EVERY: Duration = Duration::from_secs(60);
/// Enough to lift any limit, and too few to overflow.
const MAX_DOUBLINGS: u64 = 16;

#[derive(Default)]
pub struct Batching {
    narrowed: Option<Narrowed>,
    ceiling: Option<Ceiling>,
    /// The size in bytes of the largest request that the receiver has accepted.
    largest_accepted: usize,
}

/// A batch that starts at or below `through` ends there too, and has at most `events` events.
#[derive(Clone, Copy)]
struct Narrowed {
    through: Sequence,
    events: usize,
}

/// The most bytes that a batch may have.
#[derive(Clone, Copy)]
struct Ceiling {
    bytes: usize,
    learned_at: Instant,
}

/// The extent of a request that was sent. It may be a single event.
pub struct SentBatch {
    pub through: Sequence,
    pub events: usize,
    pub bytes: usize,
}

impl Batching {
    /// Returns the events of `following` to send with `first`, and whether the batch would have had room for more.
    pub fn pick<'a>(
        &self,
        first: &Event,
        following: impl Iterator<Item = &'a Event>,
        most: usize,
        most_bytes: usize,
        now: Instant,
    ) -> (Vec<Event>, bool) {
        let narrowed = self.narrowed.filter(|narrowed| first.sequence <= narrowed.through);
        let most = narrowed.map_or(most, |narrowed| narrowed.events.min(most));
        let ceiling = self.ceiling.map_or(most_bytes, |Ceiling { bytes, learned_at }| {
            let doublings = now.duration_since(learned_at).as_secs() / CEILING_DOUBLES_EVERY.as_secs();
            (bytes << doublings.min(MAX_DOUBLINGS)).min(most_bytes)
        });
        let mut picked = Vec::new();
        let mut bytes = first.content.weight();
        for event in following.take(most - 1) {
            bytes += event.content.weight();
            if bytes > ceiling || narrowed.is_some_and(|narrowed| event.sequence > narrowed.through) {
                return (picked, false);
            }
            picked.push(event.clone());
        }
        let has_room = picked.len() + 1 < most;
        (picked, has_room)
    }

    pub fn accepted(&mut self, sent: &SentBatch) {
        self.largest_accepted = self.largest_accepted.max(sent.bytes);
    }

    /// Records a failure, and returns whether a smaller batch is to be sent at once.
    ///
    /// `is_out_of_retries` says that the batch has reached `retry.limit`. Its events are then sent singly, because an
    /// event is parked only after it has failed alone.
    pub fn failed(&mut self, sent: &SentBatch, outcome: &Outcome, is_out_of_retries: bool, now: Instant) -> bool {
        if sent.events == 1 {
            // A single event failed too, so the size of the batch was not the cause.
            self.ceiling = None;
            return false;
        }
        let is_refused = matches!(outcome.status, Some(400..=500)) && !matches!(outcome.status, Some(408 | 429));
        // Some receivers refuse a large request by closing the connection.
        let code = outcome.failure.as_ref().map(|failure| failure.code);
        if is_refused || matches!(code, Some(ErrorCode::Network | ErrorCode::Timeout)) {
            self.narrowed = Some(Narrowed { through: sent.through, events: sent.events.div_ceil(2) });
            // A 413 is about the size, even if the receiver once took more.
            if outcome.status == Some(413) && sent.bytes <= self.largest_accepted {
                self.largest_accepted = 0;
            }
            if sent.bytes > self.largest_accepted {
                self.ceiling = Some(Ceiling { bytes: self.largest_accepted.max(sent.bytes / 2), learned_at: now });
            }
        }
        if is_out_of_retries && !is_refused {
            self.narrowed = Some(Narrowed { through: sent.through, events: 1 });
        }
        is_refused
    }
}
