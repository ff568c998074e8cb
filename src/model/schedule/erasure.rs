//! Keeps erased events from being sent out of memory.
//!
//! An erasure changes the stored version, so the next save fails and the load after it tells of the erasure. The
//! schedule then drops its pages, asks which events of its lanes are erased, and sends nothing until it knows. Its
//! next save shows the eraser that it has got this far.
//!
//! An erased event has lost its key, so it is in no lane. The events that lagging lanes have passed over are counted anew.

use super::Schedule;
use super::lane::Activity;
use super::step::{ErasureCheck, ErasureFindings, Step};
use crate::model::names::Sequence;
use crate::model::order::Order;

impl Schedule {
    /// A page must have been read after this erasure to be of use.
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

    /// The reads that are under way end first, since they may bring erased events.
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
            stretches: self.lanes.unread_ranges(),
        }))
    }

    pub fn erased_read(&mut self, asked: &ErasureCheck, ErasureFindings { erased, left }: ErasureFindings) {
        self.erasures.is_checking = false;
        // A request that failed meanwhile has put its lane's queue back.
        let are_counts_current = asked.stretches == self.lanes.unread_ranges();
        self.erasures.must_check |= !are_counts_current;
        // In a long wait, the lane of the `feed` order has handed its event back to the scan.
        let past_the_scan = erased.last().filter(|it| self.lanes.order == Order::Feed && **it > self.scan.frontier());
        // A lane with a request out is checked again when that has ended.
        let stuck = self.lanes.iter().filter(|(_, lane)| lane.retrying.is_some() && lane.activity != Activity::Sending);
        let freed = Vec::from_iter(stuck.filter_map(|(id, lane)| {
            let stuck_on = lane.cursor().map(Sequence::next).or(past_the_scan.copied())?;
            erased.binary_search(&stuck_on).is_ok().then(|| (id.clone(), stuck_on))
        }));
        freed.iter().for_each(|(id, sequence)| self.give_up_stuck(id, *sequence));
        self.lanes.erase(&erased);
        if are_counts_current {
            self.lanes.recount(asked.stretches.iter().map(|range| &range.lane).zip(left));
        }
        self.enqueue_all();
        self.storage.save_soon();
    }
}
