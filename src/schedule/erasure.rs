//! Takes erased events out of a schedule.
//!
//! When it is told of an erasure, the schedule drops what it has read ahead, and does nothing else until it knows which
//! of the events that it still holds are erased. The actor cancels the requests that carry one. So the next save, which
//! the erasing call waits for, proves that none of them is left.

use super::Schedule;
use super::slots::RequestId;
use super::step::{ErasureCheck, ErasureFindings, Step};
use super::storage::PendingIo;

impl Schedule {
    /// Returns the last erasure that the schedule knows of. It ignores any page that was read before that.
    pub fn last_erasure(&self) -> i64 {
        self.storage.last_erasure
    }

    pub(super) fn begin_erasure(&mut self, last_erasure: i64) {
        self.storage.last_erasure = last_erasure;
        self.storage.must_check_erasure = true;
        self.scan.drop_pages();
        self.commands.changed(true);
    }

    /// Starts the check, once the running reads of lanes have ended: they may still bring erased events.
    pub(super) fn check_for_erased(&mut self) -> Option<Step> {
        if self.storage.pending.is_some() || self.reads.lanes > 0 {
            return None;
        }
        let mut held = Vec::from_iter(self.slots.sequences());
        held.extend(self.lanes.unloaded_open());
        held.extend(self.lanes.iter().flat_map(|(_, lane)| &lane.queue).map(|event| event.sequence));
        held.extend(self.lanes.stuck_events(self.scan.frontier()).map(|(_, sequence)| sequence));
        self.storage.pending = Some(PendingIo::ErasureCheck);
        Some(Step::ReadErased(ErasureCheck { held, unread_ranges: self.lanes.unread_ranges() }))
    }

    /// Handles the result of a [`Step::ReadErased`]: drops the erased events, and frees the lanes that were stuck on
    /// them. Returns the requests that the actor must cancel at once.
    #[must_use]
    pub fn erased_read(&mut self, asked: &ErasureCheck, findings: ErasureFindings) -> Vec<RequestId> {
        let ErasureFindings { erased, left } = findings;
        self.storage.pending = None;
        let cancelled = self.slots.cancel(&erased);
        for record in &mut self.storage.unsaved {
            if self.slots.meanwhile(&record.flight).must_discard_response {
                record.attempt.outcome.response.clear();
            }
        }
        // A request that failed during the check has changed what its lane must read, so the check is made again.
        if asked.unread_ranges != self.lanes.unread_ranges() {
            return cancelled;
        }

        self.give_up_if_stuck(|sequence| erased.binary_search(&sequence).is_ok());
        self.lanes.erase(&erased);
        self.lanes.recount(asked.unread_ranges.iter().map(|range| &range.lane).zip(left));
        self.enqueue_all();
        self.storage.must_check_erasure = false;
        self.storage.save_soon();
        cancelled
    }
}
