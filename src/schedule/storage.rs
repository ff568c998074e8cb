//! What a schedule knows about its stored state, and what it has yet to save. At most one load, check or save runs at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::step::{AttemptRecord, Save};
use super::stored_state::StoredState;
use super::version::Version;
use crate::model::names::Sequence;
use crate::model::progress::{Progress, RetryState};
use crate::model::time::Moment;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SaveUrgency {
    None,
    /// The change is saved with the next outcome, or by itself if no request is in flight.
    WhenIdle,
    Soon,
}

pub enum PendingIo {
    Load,
    ErasureCheck,
    Save(Arc<Save>),
}

pub struct Storage {
    pub version: Version,
    /// The progress and the retry state as they were last loaded or saved, which was at `seen_at`.
    pub progress: Progress,
    pub retry_state: RetryState,
    pub seen_at: Instant,
    /// These four are described at [`StoredState`].
    pub attempt_count: i64,
    pub last_parked: Sequence,
    pub change_count: i64,
    pub last_erasure: i64,
    pub must_load: bool,
    /// Whether the schedule may still hold an erased event.
    pub must_check_erasure: bool,
    pub must_save: SaveUrgency,
    pub pending: Option<PendingIo>,
    /// The outcomes for the next save, oldest first.
    pub unsaved: Vec<AttemptRecord>,
    /// Whether a save of this version may have taken effect, or still may: it can outlive its connection.
    pub is_unconfirmed: bool,
}

impl Storage {
    pub fn new(stored: &StoredState, now: Moment) -> Self {
        Self {
            version: stored.version,
            progress: stored.progress.clone(),
            retry_state: stored.retry_state,
            seen_at: now.steady,
            attempt_count: stored.attempt_count,
            last_parked: stored.last_parked,
            change_count: stored.change_count,
            last_erasure: stored.last_erasure,
            must_load: false,
            must_check_erasure: false,
            must_save: SaveUrgency::None,
            pending: None,
            unsaved: Vec::new(),
            is_unconfirmed: false,
        }
    }

    pub fn was_seen_within(&self, time: Duration, now: Moment) -> bool {
        now.steady <= self.seen_at + time
    }

    /// Whether no load is due or running.
    pub fn is_current(&self) -> bool {
        !self.must_load && !matches!(self.pending, Some(PendingIo::Load))
    }

    pub fn add(&mut self, record: AttemptRecord) {
        if record.parks {
            self.last_parked = self.last_parked.max(record.attempt.sequence);
        }
        self.unsaved.push(record);
    }

    pub fn save_when_idle(&mut self) {
        self.must_save = self.must_save.max(SaveUrgency::WhenIdle);
    }

    pub fn save_soon(&mut self) {
        self.must_save = SaveUrgency::Soon;
    }

    /// Ends a load, and works out from `stored` whether an unconfirmed save took effect.
    pub fn end_load(&mut self, stored: &StoredState, now: Moment) {
        if self.is_unconfirmed {
            // If the save took effect, it recorded the first `written` of the unsaved attempts. The version cannot
            // tell how many, since a save with no attempt raises it as much as a save with one.
            let written = usize::try_from(stored.attempt_count - self.attempt_count).unwrap_or(0);
            for record in self.unsaved.iter_mut().filter(|record| !record.is_recorded).take(written) {
                record.is_recorded = true;
            }
        }
        if stored.version != self.version {
            self.is_unconfirmed = false;
            self.version = stored.version;
            self.progress = stored.progress.clone();
            self.retry_state = stored.retry_state;
        }
        self.pending = None;
        self.seen_at = now.steady;
        self.attempt_count = stored.attempt_count;
        self.change_count = stored.change_count;
        self.last_parked = self.last_parked.max(stored.last_parked);
    }
}
