//! A range of a feed's events, which is read once and shared by the feed's subscriptions.

use std::sync::Arc;
use std::time::Duration;

use super::event::Event;
use super::names::Sequence;

/// All the events that a feed has in `(after, through]`.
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

/// The answer to a subscription that asked for the events after some sequence.
#[derive(Clone, Debug)]
pub struct NextPage {
    /// A page that reaches past that sequence. It may begin earlier.
    pub page: Arc<Page>,
    pub head: Sequence,
    /// An upper bound on the database's count of changes to subscriptions when the page's events were published. A
    /// subscription that has seen fewer changes must reload before it sends them.
    pub change_count: i64,
    /// The feed's last erasure that is known to have happened before the page was read.
    pub last_erasure: i64,
    /// This subscription's part of the time that the database took to read it.
    pub read_time: Duration,
}
