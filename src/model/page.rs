//! A stretch of a feed, which the subscriptions that follow it share.

use std::sync::Arc;
use std::time::Duration;

use super::event::Event;
use super::names::Sequence;

/// All that a feed has after `after`, up to and including `through`.
#[derive(Debug)]
pub struct Page {
    pub after: Sequence,
    pub through: Sequence,
    pub events: Vec<Event>,
    pub bytes: usize,
}

impl Page {
    pub fn new(after: Sequence, through: Sequence, events: Vec<Event>) -> Arc<Self> {
        let bytes = events.iter().map(|event| event.content.weight()).sum();
        Arc::new(Self { after, through, events, bytes })
    }

    pub fn events_after(&self, sequence: Sequence) -> &[Event] {
        &self.events[self.events.partition_point(|event| event.sequence <= sequence)..]
    }
}

/// The answer to a subscription that asked what follows some sequence.
#[derive(Clone, Debug)]
pub struct NextPage {
    /// It reaches past that sequence.
    pub page: Arc<Page>,
    pub head: Sequence,
    /// How many changes to subscriptions there had been, at most, when its events were published.
    pub change_count: i64,
    /// The feed's last erasure that is known to have come before the page was read.
    pub last_erasure: i64,
    /// This subscription's part of the time that the database took to read it.
    pub read_time: Duration,
}
