//! Reads the feed ahead of the scan, frees memory during long waits, and handles the results of reads.

use std::time::{Duration, Instant};

use super::Schedule;
use super::batching::MAX_BATCH_BYTES;
use super::lane::Activity;
use super::step::{LaneRead, Step};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::NextPage;
use crate::model::time::Moment;

/// A subscription that will send nothing for this long drops its events from memory.
const LONG_WAIT: Duration = Duration::from_secs(1);
const READ_AHEAD_BYTES: usize = 512 << 10;

impl Schedule {
    /// Requests the next page if the scan needs one, or frees memory if the subscription has a long wait ahead.
    pub(super) fn read_ahead(&mut self, now: Moment) -> Option<Step> {
        let is_long_wait = self.resumes_at().is_some_and(|at| at > now.steady + LONG_WAIT);
        if self.suspension.is_some() || is_long_wait {
            // During a pause of the circuit breaker, reading goes on, so that a new event can be the next probe.
            let stops_reading = self.lanes.is_single() || self.suspension.is_some();
            if self.slots.in_flight() == 0 {
                self.release(stops_reading);
            }
            if stops_reading {
                return None;
            }
        }
        // A subscription that waits for memory to read its open events must hold no pages. Otherwise subscriptions
        // could deadlock, each waiting for the others to free memory.
        if self.reads.is_reading_open || (self.is_throttled() && (self.slots.in_flight() > 0 || self.lanes.is_full())) {
            if self.slots.in_flight() == 0 {
                self.scan.drop_pages();
            }
            return None;
        }
        let (events, bytes) = match self.subscription.rules.batch {
            _ if self.is_throttled() => (1, READ_AHEAD_BYTES),
            Some(batch) => (batch, MAX_BATCH_BYTES),
            None => (self.concurrency(), READ_AHEAD_BYTES),
        };
        if self.scan.has_enough(events as usize, bytes) {
            return None;
        }
        self.scan.request().map(Step::ReadFeed)
    }

    /// Returns the time until which the whole subscription waits after a failure.
    fn resumes_at(&self) -> Option<Instant> {
        if self.lanes.is_single() {
            self.queues.retries.first().map(|(due, _)| *due)
        } else {
            self.breaker.resumes_at()
        }
    }

    fn release(&mut self, drops_pages: bool) {
        if self.lanes.is_single() {
            self.scan.restart_at(self.lanes.cursor(self.scan.frontier()));
        } else if drops_pages {
            self.scan.drop_pages();
        }
        if self.lanes.holds_events() {
            self.lanes.release();
            self.enqueue_all();
        }
    }

    /// Handles the result of a [`Step::ReadFeed`]. `None` means that the feed has nothing more for now.
    pub fn page_read(&mut self, next: Option<NextPage>) {
        if next.as_ref().is_some_and(|next| next.change_count > self.storage.change_count) {
            self.reload();
        }
        let next = next.filter(|next| next.last_erasure >= self.storage.last_erasure);
        self.scan.receive(next.map(|next| (next.page, next.head)));
        self.breaker.head_moved(self.scan.head());
    }

    /// Handles the result of a [`Step::ReadOpen`]. It is ignored if the events to be read have changed since.
    pub fn open_read(&mut self, asked: &[Sequence], events: Vec<Event>) {
        self.reads.is_reading_open = false;
        if asked == self.lanes.unloaded_open() {
            self.lanes.fill_open(events);
            self.enqueue_all();
        }
    }

    /// Handles the result of a [`Step::ReadLane`]. `events` are all that the lane has in `(read.after, through]`.
    pub fn lane_read(&mut self, read: LaneRead, events: Vec<Event>, through: Sequence) {
        self.reads.lanes -= 1;
        if let Some(lane) = self.lanes.get(&read.lane).filter(|lane| lane.activity == Activity::Reading) {
            // If the event that the lane is stuck on is missing, it has just been erased. The next event must not
            // inherit its failed tries.
            let stuck_on = lane.cursor().filter(|it| lane.retrying.is_some() && *it == read.after).map(Sequence::next);
            if let Some(erased) = stuck_on.filter(|it| events.first().is_none_or(|first| first.sequence != *it)) {
                self.give_up_stuck(&read.lane, erased);
            }
            self.lanes.fill(&read.lane, read.after, through, events);
            self.storage.save_when_idle();
            self.enqueue(read.lane);
        }
    }
}
