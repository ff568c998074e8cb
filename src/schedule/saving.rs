//! Saves outcomes and the position. A request's slot and lane are freed only when the save of its outcome is confirmed.

use std::sync::Arc;

use super::Schedule;
use super::step::{AttemptRecord, Save, SendReason, Step};
use super::storage::{PendingIo, SaveUrgency};
use crate::model::names::Sequence;
use crate::model::progress::{Progress, RetryState};
use crate::model::time::Moment;

impl Schedule {
    /// Starts a save if there are unsaved outcomes or an urgent change.
    pub(super) fn save_outcomes(&mut self) -> Option<Step> {
        let storage = &self.storage;
        let is_due = !storage.unsaved.is_empty() || storage.must_save == SaveUrgency::Soon;
        if is_due { self.save() } else { None }
    }

    /// Starts a save of a change that no outcome is about to carry along, such as a scan over filtered events.
    pub(super) fn save_position(&mut self) -> Option<Step> {
        let is_due = match self.storage.must_save {
            SaveUrgency::None => false,
            SaveUrgency::WhenIdle => self.slots.in_flight() == 0,
            SaveUrgency::Soon => true,
        };
        if is_due { self.save() } else { None }
    }

    /// Starts a save, unless a load, a check or another save is running.
    fn save(&mut self) -> Option<Step> {
        if self.storage.pending.is_some() {
            return None;
        }
        let (progress, retry_state) = self.progress();
        let (lagging, caught_up) = self.lanes.take_changes();
        let mut records = std::mem::take(&mut self.storage.unsaved);
        if self.storage.progress.has_failed()
            && !progress.has_failed()
            && let Some(last) = records.iter_mut().rfind(|record| record.attempt.succeeded())
        {
            last.recovers = true;
        }
        let mut save = Save {
            version: self.storage.version,
            progress,
            retry_state,
            position: self.lanes.position(self.scan.frontier()),
            lagging,
            caught_up,
            unparks: self.may_be_parked(&records),
            records,
            is_plain_success: false,
        };
        save.is_plain_success = self.is_plain_success(&save);

        let save = Arc::new(save);
        self.storage.must_save = SaveUrgency::None;
        self.storage.pending = Some(PendingIo::Save(save.clone()));
        Some(Step::Save(save))
    }

    /// Returns the events that `records` delivered and that may be among the parked ones.
    fn may_be_parked(&self, records: &[AttemptRecord]) -> Vec<Sequence> {
        let successes = records.iter().filter(|record| record.attempt.succeeded());
        let delivered = successes.flat_map(|record| record.flight.sequences.iter()).copied();
        delivered.filter(|sequence| *sequence <= self.storage.last_parked && *sequence != Sequence::ZERO).collect()
    }

    fn is_plain_success(&self, save: &Save) -> bool {
        let [AttemptRecord { flight, attempt, is_recorded: false, .. }] = &*save.records else { return false };
        let moved_on = || Progress {
            cursor: attempt.through(),
            last_success_at: Some(attempt.ended_at()),
            ..self.storage.progress.clone()
        };
        self.lanes.is_single()
            && flight.reason == SendReason::Live
            && attempt.succeeded()
            && !flight.has_gaps()
            && save.unparks.is_empty()
            && save.caught_up.is_empty()
            // This also shows that the stored order is `feed` already.
            && save.retry_state == self.storage.retry_state
            && save.progress == moved_on()
    }

    fn progress(&mut self) -> (Progress, RetryState) {
        let oldest = self.lanes.iter().filter_map(|(_, lane)| lane.stuck()).min_by_key(|stuck| stuck.since);
        let mut progress = self.failure_state.summarize(oldest);
        progress.cursor = self.lanes.cursor(self.scan.frontier());
        progress.suspension = self.suspension;
        if self.lanes.is_single() {
            progress.next_attempt_at = oldest.and_then(|stuck| stuck.next_attempt_at);
            (progress, RetryState::Lane(oldest.map(|stuck| stuck.tries).unwrap_or_default()))
        } else {
            progress.next_attempt_at = self.breaker.paused_until().map(|until| until.wall);
            (progress, RetryState::Breaker(self.breaker.state()))
        }
    }

    fn take_save(&mut self) -> Option<Save> {
        let Some(PendingIo::Save(save)) = self.storage.pending.take() else { return None };
        Some(Arc::unwrap_or_clone(save))
    }

    /// Handles a save that took effect, and calls `report` for each attempt in it.
    pub fn saved(&mut self, now: Moment, mut report: impl FnMut(&AttemptRecord)) {
        let Some(save) = self.take_save() else { return };
        self.storage.version.writes += save.writes();
        self.storage.attempt_count += save.new_records().count() as i64;
        self.storage.is_unconfirmed = false;
        self.storage.progress = save.progress;
        self.storage.retry_state = save.retry_state;
        self.storage.seen_at = now.steady;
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
        self.storage.is_unconfirmed = true;
        self.lanes.keep_changed(save.lagging.into_iter().map(|row| row.id).chain(save.caught_up));
        self.storage.save_soon();
        self.reload();
    }
}
