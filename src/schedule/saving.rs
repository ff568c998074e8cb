//! Saves outcomes and the position. A request's slot and lane are freed only when the save of its outcome is confirmed.

use std::sync::Arc;

use super::Schedule;
use super::step::{AttemptRecord, Save, SendReason, Step};
use super::storage::{PendingIo, SaveUrgency};
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::Progress;
use crate::model::time::Moment;

impl Schedule {
    /// Starts a save if there are unsaved outcomes or an urgent change.
    pub(super) fn save_outcomes(&mut self) -> Option<Step> {
        let storage = &self.storage;
        let is_due = !storage.unsaved.is_empty() || storage.must_save == SaveUrgency::Soon;
        (is_due && storage.pending.is_none()).then(|| self.save())
    }

    /// Starts a save of a change that no outcome is about to carry along, such as a scan over filtered events.
    pub(super) fn save_position(&mut self) -> Option<Step> {
        let is_due = match self.storage.must_save {
            SaveUrgency::None => false,
            SaveUrgency::WhenIdle => self.slots.in_flight() == 0,
            SaveUrgency::Soon => true,
        };
        (is_due && self.storage.pending.is_none()).then(|| self.save())
    }

    fn save(&mut self) -> Step {
        let (progress, position) = (self.progress(), self.lanes.position(self.scan.frontier()));
        let ((lagging, caught_up), storage) = (self.lanes.take_changes(), &mut self.storage);
        let (mut records, known) = (std::mem::take(&mut storage.unsaved), &storage.progress);

        let successes = records.iter().filter(|record| record.attempt.succeeded());
        let delivered = successes.flat_map(|record| record.flight.sequences.iter()).copied();
        let unparks = Vec::from_iter(delivered.filter(|it| *it <= storage.last_parked && *it != Sequence::ZERO));
        if known.failing_since.or(known.unsuccessful_since).is_some()
            && progress.failing_since.or(progress.unsuccessful_since).is_none()
            && let Some(last) = records.iter_mut().rfind(|record| record.attempt.succeeded())
        {
            last.recovers = true;
        }
        let is_plain_success = matches!(&*records, [AttemptRecord { flight, attempt, is_recorded: false, .. }]
            if flight.reason == SendReason::Live
                && attempt.succeeded()
                && (storage.order, position.order) == (Order::Feed, Order::Feed)
                && unparks.is_empty()
                && !flight.has_gaps()
                && caught_up.is_empty()
                && progress == Progress { cursor: attempt.through(), last_success_at: Some(attempt.ended_at()), ..known.clone() });

        let version = storage.version;
        let save =
            Arc::new(Save { version, progress, position, lagging, caught_up, records, unparks, is_plain_success });
        (storage.must_save, storage.pending) = (SaveUrgency::None, Some(PendingIo::Save(save.clone())));
        Step::Save(save)
    }

    fn progress(&mut self) -> Progress {
        let oldest = self.lanes.iter().filter_map(|(_, lane)| lane.stuck()).min_by_key(|stuck| stuck.since);
        let (tries, strikes, next_attempt_at) = match self.lanes.order {
            Order::Feed => oldest.map_or((0, 0, None), |stuck| (stuck.tries, stuck.strikes, stuck.next_attempt_at)),
            _ => (self.breaker.pauses, self.breaker.failed_lanes, self.breaker.paused_until.map(|until| until.wall)),
        };
        let (cursor, suspension) = (self.lanes.cursor(self.scan.frontier()), self.suspension);
        Progress { cursor, suspension, tries, strikes, next_attempt_at, ..self.failure_state.summarize(oldest) }
    }

    fn take_save(&mut self) -> Option<Save> {
        let Some(PendingIo::Save(save)) = self.storage.pending.take() else { return None };
        Some(Arc::unwrap_or_clone(save))
    }

    /// Handles a save that took effect, and calls `report` for each attempt in it.
    pub fn saved(&mut self, now: Moment, mut report: impl FnMut(&AttemptRecord)) {
        let Some(save) = self.take_save() else { return };
        let storage = &mut self.storage;
        storage.version.writes += save.writes();
        (storage.progress, storage.order, storage.seen_at) = (save.progress, save.position.order, now.steady);
        for record in save.records {
            report(&record);
            self.release_slot(record.flight);
        }
    }

    /// Handles a save that found another version in the database, or got no answer. The state is reloaded and then
    /// saved again.
    pub fn save_unconfirmed(&mut self) {
        let Some(save) = self.take_save() else { return };
        self.storage.unsaved.splice(..0, save.records);
        self.storage.unconfirmed = Some(Box::new(save.progress));
        self.lanes.keep_changed(save.lagging.into_iter().map(|row| row.id).chain(save.caught_up));
        self.storage.save_soon();
        self.reload();
    }
}
