//! Takes erased events out of a schedule.
//!
//! An erasure changes the stored version, so the next load reports it. The schedule then drops what it has read ahead,
//! and does nothing else until it knows which of the events that it still holds are erased. The actor cancels the
//! requests that carry one. So the next save, which the erasing call waits for, proves that none of them is left.

use super::Schedule;
use super::lane::Lane;
use super::step::{ErasureCheck, ErasureFindings, Step};
use super::storage::PendingIo;
use crate::model::attempt::Attempt;
use crate::model::names::Sequence;

/// What a schedule knows about the erasures in its feed.
#[derive(Default)]
pub struct Erasures {
    /// The database's change count at the last erasure.
    pub last: i64,
    /// Whether the schedule may still hold an erased event.
    pub must_check: bool,
    /// The erased events that the requests in flight carried at the last check.
    in_flight: Vec<Sequence>,
}

impl Schedule {
    /// Returns the last erasure that the schedule knows of. It ignores any page that was read before that.
    pub fn last_erasure(&self) -> i64 {
        self.erasures.last
    }

    pub(super) fn note_erasure(&mut self, last: i64) {
        if last != self.erasures.last {
            self.erasures.last = last;
            self.erasures.must_check = true;
            self.scan.restart_at(self.scan.frontier());
            self.commands.changed(true);
        }
    }

    /// Starts the check, once the running reads of lanes have ended: they may still bring erased events.
    pub(super) fn check_for_erased(&mut self) -> Option<Step> {
        if self.storage.pending.is_some() || self.slots.lane_reads > 0 {
            return None;
        }
        let mut held = Vec::from_iter(self.slots.requests.values().flat_map(|sequences| sequences.iter().copied()));
        held.extend(self.lanes.unloaded_open());
        for (_, lane) in self.lanes.iter() {
            held.extend(lane.queue.iter().map(|event| event.sequence));
            held.extend(self.stuck_on(lane));
        }
        self.storage.pending = Some(PendingIo::ErasureCheck);
        Some(Step::ReadErased(ErasureCheck { held, unread_ranges: self.lanes.unread_ranges() }))
    }

    /// During a long wait in the `feed` order, the lane is empty and the scan is moved back to just before its event.
    fn stuck_on(&self, lane: &Lane) -> Option<Sequence> {
        lane.retrying.as_ref().map(|_| lane.cursor().unwrap_or(self.scan.frontier()).next())
    }

    /// Handles the result of a [`Step::ReadErased`]: drops the erased events, and frees the lanes that were stuck on
    /// them.
    pub fn erased_read(&mut self, asked: &ErasureCheck, ErasureFindings { erased, left }: ErasureFindings) {
        self.storage.pending = None;
        let is_erased = |sequence: &Sequence| erased.binary_search(sequence).is_ok();
        let carried = self.slots.requests.values().flat_map(|sequences| sequences.iter().copied());
        self.erasures.in_flight = carried.filter(is_erased).collect();
        for record in &mut self.storage.unsaved {
            self.erasures.redact(&record.flight.sequences, &mut record.attempt);
        }
        // A request that failed during the check has changed what its lane must read, so the check is made again.
        if asked.unread_ranges != self.lanes.unread_ranges() {
            return;
        }

        let stuck = self.lanes.iter().filter_map(|(id, lane)| Some((id.clone(), self.stuck_on(lane)?)));
        for (id, sequence) in Vec::from_iter(stuck.filter(|(_, sequence)| is_erased(sequence))) {
            self.give_up_stuck(&id, sequence);
        }
        self.lanes.erase(&erased);
        self.lanes.recount(asked.unread_ranges.iter().map(|range| &range.lane).zip(left));
        self.enqueue_all();
        self.erasures.must_check = false;
        self.storage.save_soon();
    }
}

impl Erasures {
    /// Returns whether a request carried an erased event. If so, drops its response, which may repeat the content.
    pub fn redact(&self, sequences: &[Sequence], attempt: &mut Attempt) -> bool {
        let has_erased = self.in_flight.iter().any(|erased| sequences.binary_search(erased).is_ok());
        if has_erased {
            attempt.outcome.response.clear();
        }
        has_erased
    }
}
