//! A stretch of a feed, which the subscriptions that follow it share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::event::Event;
use super::names::Sequence;

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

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
        BYTES_IN_USE.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Self { after, through, events, bytes })
    }

    /// The size of all the pages that anyone holds.
    pub fn bytes_in_use() -> usize {
        BYTES_IN_USE.load(Ordering::Relaxed)
    }

    pub fn events_after(&self, sequence: Sequence) -> &[Event] {
        &self.events[self.events.partition_point(|event| event.sequence <= sequence)..]
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.bytes, Ordering::Relaxed);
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
}
