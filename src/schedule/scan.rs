//! The scan through a feed: its frontier, and the pages that have been read ahead of it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::Page;

#[derive(Default)]
pub struct Scan {
    /// The scan has taken every event up to this sequence.
    frontier: Sequence,
    /// The buffered pages. They continue from the frontier with no gap, and may overlap.
    pages: VecDeque<Arc<Page>>,
    /// How many events of the first page are at or below the frontier.
    taken: usize,
    head: Sequence,
    /// The sequence after which a page has been requested, until the answer comes.
    requested: Option<Sequence>,
}

impl Scan {
    pub fn frontier(&self) -> Sequence {
        self.frontier
    }

    /// The last sequence that the feed is known to have.
    pub fn head(&self) -> Sequence {
        self.head
    }

    /// Drops the buffered pages, and continues after `frontier`.
    pub fn restart_at(&mut self, frontier: Sequence) {
        self.frontier = frontier;
        self.drop_pages();
    }

    pub fn drop_pages(&mut self) {
        self.pages = VecDeque::new();
        self.taken = 0;
    }

    pub fn shrink(&mut self) {
        self.pages.shrink_to_fit();
    }

    pub fn advance_to(&mut self, sequence: Sequence) {
        self.frontier = self.frontier.max(sequence);
        while self.pages.pop_front_if(|page| page.through <= self.frontier).is_some() {
            self.taken = 0;
        }
        if let Some(first) = self.pages.front() {
            self.taken += first.events[self.taken..].iter().take_while(|event| event.sequence <= self.frontier).count();
        }
    }

    /// Passes the next event to `take`, and moves the frontier to it. If no event is buffered, it moves the frontier to
    /// the end of the pages and returns `None`.
    pub fn take<T>(&mut self, take: impl FnOnce(&Event) -> T) -> Option<T> {
        let Some(event) = self.events().next() else {
            self.advance_to(self.end());
            return None;
        };
        let taken = take(event);
        self.advance_to(event.sequence);
        Some(taken)
    }

    /// Returns the buffered events past the frontier.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.slices().flatten()
    }

    fn slices(&self) -> impl Iterator<Item = &[Event]> {
        let later = self.pages.iter().zip(self.pages.iter().skip(1));
        let first = self.pages.front().map(|first| &first.events[self.taken..]);
        first.into_iter().chain(later.map(|(before, page)| page.events_after(before.through)))
    }

    fn end(&self) -> Sequence {
        self.pages.back().map_or(self.frontier, |page| page.through)
    }

    /// Whether the feed is known to have events past the buffered ones.
    pub fn is_behind(&self) -> bool {
        self.end() < self.head
    }

    /// Whether at least `events` events are buffered, or the pages after the first hold at least `bytes` bytes.
    pub fn has_enough(&self, events: usize, bytes: usize) -> bool {
        self.slices().map(<[Event]>::len).sum::<usize>() >= events
            || self.pages.iter().skip(1).map(|page| page.bytes).sum::<usize>() >= bytes
    }

    /// Returns the sequence after which to read the next page, or `None` if that page has been requested already.
    pub fn request(&mut self) -> Option<Sequence> {
        let after = self.end();
        if self.requested == Some(after) {
            return None;
        }
        self.requested = Some(after);
        Some(after)
    }

    /// Takes the page and the head that answer the last request. A page that does not continue the buffered ones is
    /// ignored, as happens after a restart of the scan.
    pub fn receive(&mut self, answer: Option<(Arc<Page>, Sequence)>) {
        self.requested = None;
        let Some((page, head)) = answer else { return };
        self.head = head;
        if (page.after..page.through).contains(&self.end()) {
            self.pages.push_back(page);
            self.advance_to(self.frontier);
        }
    }
}
