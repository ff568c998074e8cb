//! The scan through a feed: how far it has come, and the pages that it has at hand.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::Page;

#[derive(Default)]
pub struct Scan {
    /// The scan has taken every event up to here.
    frontier: Sequence,
    /// They follow on from the frontier, and may overlap.
    pages: VecDeque<Arc<Page>>,
    /// How many events of the first page lie behind the frontier.
    taken: usize,
    head: Sequence,
    /// Where the page that was asked for begins.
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

    /// Drops the pages at hand, and goes on after `frontier`.
    pub fn restart_at(&mut self, frontier: Sequence) {
        (self.frontier, self.pages, self.taken) = (frontier, VecDeque::new(), 0);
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

    /// Hands the next event to `take`. Returns `None` if none is at hand.
    pub fn take<T>(&mut self, take: impl FnOnce(&Event) -> T) -> Option<T> {
        let next = self.events().next().map(|event| (event.sequence, take(event)));
        self.advance_to(next.as_ref().map_or(self.end(), |(sequence, _)| *sequence));
        next.map(|(_, taken)| taken)
    }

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

    /// Whether the feed is known to have events past those at hand.
    pub fn is_behind(&self) -> bool {
        self.end() < self.head
    }

    /// Whether the pages at hand have `events` events, or those after the first have `bytes` bytes.
    pub fn has_enough(&self, events: usize, bytes: usize) -> bool {
        self.slices().map(<[Event]>::len).sum::<usize>() >= events
            || self.pages.iter().skip(1).map(|page| page.bytes).sum::<usize>() >= bytes
    }

    /// Returns the sequence after which to read, unless that page has been asked for.
    pub fn request(&mut self) -> Option<Sequence> {
        let after = self.end();
        (self.requested.replace(after) != Some(after)).then_some(after)
    }

    /// Takes the answer to the last request. It is of no use if the scan has restarted since.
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
