//! Keeps erased events that are still in memory from being sent.
//!
//! An erasure changes the stored version, so the next save fails and the load after it reports the erasure. The
//! schedule then drops its pages, asks which events of its lanes are erased, and sends nothing until it knows. Its next
//! save tells the erasing call, which waits for it, that the schedule has seen the erasure.
//!
//! An erased event has lost its key, so it belongs to no lane. The unread events of lagging lanes are therefore counted
//! again.

use super::Schedule;
use super::lane::Activity;
use super::step::{ErasureCheck, ErasureFindings, Step};
use crate::model::names::Sequence;
use crate::model::order::Order;

impl Schedule {
    /// Returns the last erasure that the schedule knows of. It ignores any page that was read before that.
    pub fn last_erasure(&self) -> i64 {
        self.erasures.last
    }

    pub(super) fn note_erasure(&mut self, last: i64) {
        if std::mem::replace(&mut self.erasures.last, last) != last {
            self.scan.restart_at(self.scan.frontier());
            self.commands.changed(true);
            self.erasures.must_check = true;
            self.storage.save_soon();
        }
    }

    /// Starts the check, once the running reads have ended: they may still bring erased events.
    pub(super) fn check_for_erased(&mut self) -> Option<Step> {
        if self.erasures.is_checking || self.slots.lane_reads > 0 || self.slots.is_reading_open {
            return None;
        }
        (self.erasures.must_check, self.erasures.is_checking) = (false, true);
        let held = self.lanes.iter().flat_map(|(_, lane)| {
            let stuck_on = lane.retrying.as_ref().and(lane.cursor()).map(Sequence::next);
            lane.queue.iter().map(|event| event.sequence).chain(stuck_on)
        });
        let held = held.chain(self.lanes.unloaded_open().iter().copied()).collect();
        Some(Step::ReadErased(ErasureCheck {
            held,
            after: self.scan.frontier(),
            unread_ranges: self.lanes.unread_ranges(),
        }))
    }

    /// Handles the result of a [`Step::ReadErased`]: drops the erased events, and frees the lanes that were stuck on
    /// them.
    pub fn erased_read(&mut self, asked: &ErasureCheck, ErasureFindings { erased, left }: ErasureFindings) {
        self.erasures.is_checking = false;
        // A request that failed during the check has emptied its lane's queue, which changes the unread ranges.
        let are_counts_current = asked.unread_ranges == self.lanes.unread_ranges();
        self.erasures.must_check |= !are_counts_current;
        // During a long wait in the `feed` order, the scan is moved back, so the stuck event is the first past the
        // frontier.
        let past_the_scan = erased.last().filter(|it| self.lanes.order == Order::Feed && **it > self.scan.frontier());
        // A lane with a request in flight is checked again when that request has ended.
        let stuck = self.lanes.iter().filter(|(_, lane)| lane.retrying.is_some() && lane.activity != Activity::Sending);
        let freed = Vec::from_iter(stuck.filter_map(|(id, lane)| {
            let stuck_on = lane.cursor().map(Sequence::next).or(past_the_scan.copied())?;
            erased.binary_search(&stuck_on).is_ok().then(|| (id.clone(), stuck_on))
        }));
        freed.iter().for_each(|(id, sequence)| self.give_up_stuck(id, *sequence));
        self.lanes.erase(&erased);
        if are_counts_current {
            self.lanes.recount(asked.unread_ranges.iter().map(|range| &range.lane).zip(left));
        }
        self.enqueue_all();
        self.storage.save_soon();
    }
}
