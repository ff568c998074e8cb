//! What a schedule knows about its stored state, and what it has yet to save. At most one load, check or save runs at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::step::{AttemptRecord, Save, StoredState, Version};
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::Progress;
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
    /// The progress and the order as they were last loaded or saved, which was at `seen_at`.
    pub progress: Progress,
    pub order: Order,
    pub seen_at: Instant,
    /// This field and the next two are described at [`StoredState`].
    pub wakes: i64,
    pub last_parked: Sequence,
    pub change_count: i64,
    pub must_load: bool,
    pub must_save: SaveUrgency,
    pub pending: Option<PendingIo>,
    /// The outcomes for the next save, oldest first.
    pub unsaved: Vec<AttemptRecord>,
    /// The progress of a save that may or may not have taken effect.
    pub unconfirmed: Option<Box<Progress>>,
}

impl Storage {
    pub fn new(stored: &StoredState, now: Moment) -> Self {
        Self {
            version: stored.version,
            progress: stored.progress.clone(),
            order: stored.position.order,
            seen_at: now.steady,
            wakes: stored.wakes,
            last_parked: stored.last_parked,
            change_count: stored.change_count,
            must_load: false,
            must_save: SaveUrgency::None,
            pending: None,
            unsaved: Vec::new(),
            unconfirmed: None,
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
    pub fn apply_load(&mut self, stored: &StoredState, now: Moment) {
        // If the unconfirmed save took effect, it recorded the first `written` of the unsaved attempts.
        let written = usize::try_from(stored.version.writes - self.version.writes).unwrap_or(0);
        if let Some(progress) = self.unconfirmed.take().filter(|_| written > 0) {
            self.progress = *progress;
            let new = self.unsaved.iter_mut().filter(|record| !record.is_recorded);
            new.take(written).for_each(|record| record.is_recorded = true);
        }
        (self.pending, self.seen_at, self.change_count) = (None, now.steady, stored.change_count);
        self.last_parked = self.last_parked.max(stored.last_parked);
    }
}
