//! What operators do to a subscription, and how its schedule follows.
//!
//! Any worker may take an operator's call. Its transaction makes the change in the stored state, which is all that a
//! later owner needs. But the present owner knows better than the database what is done, so it cannot just take that
//! state over. The transaction therefore also announces an [`OperatorChange`]. That makes the owner's next save fail,
//! and reaches it with its next load. The owner then makes the same change in memory, and saves again.
//!
//! # Adding an action
//!
//! 1. In `store::delivery::control`, write a function that changes the stored state and announces what it did.
//! 2. If no variant says that yet, add one, with its arm in [`Schedule::apply`]. An action that moves the cursor or
//!    rewrites the lanes needs none: after [`OperatorChange::CursorMoved`] the owner takes whatever is stored.
//! 3. Do the same to the simulation's `Database`, and call that from `random_disruption`.
//!
//! Changes arrive in order, but of two equal ones only the later may be left. And the stored state that comes with them
//! includes them all, so an arm must do no harm to a schedule that has just been restored from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::breaker::CircuitBreaker;
use super::stored_state::Loaded;
use crate::model::names::Sequence;
use crate::model::progress::Suspension;
use crate::model::time::Moment;

/// It is stored as JSON, which no erasure looks into. So it must not hold any of an event's content, such as its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum OperatorChange {
    Paused,
    /// A suspension was ended, and all failures are forgotten.
    Resumed,
    /// Every wait for a retry was ended.
    RetryNow,
    /// A lagging lane was moved past the event that it was stuck on, which is now parked.
    Skipped {
        sequence: Sequence,
    },
    /// The cursor was moved: back by a replay, or forward by a skip in the `feed` order.
    CursorMoved,
    /// Events of the feed were erased. `hookrail.reset()` announces this too.
    Erased,
    /// A command was added or cancelled, or the parked events that one would send have changed.
    CommandsChanged,
    /// The subscription's definition was edited.
    Edited,
    /// The subscription is being handed over to tenants, who must not read what the operator's requests were answered.
    HandedOver,
    /// Anything may have happened: another worker has been the owner, the database has lost an operator's change, or a
    /// later version has announced a kind that this one lacks.
    #[serde(other)]
    Unknown,
}

impl Schedule {
    /// Makes a change in memory that `loaded` already includes.
    pub(super) fn apply(&mut self, change: OperatorChange, loaded: &Loaded, now: Moment) {
        let stored = &loaded.stored;
        match change {
            // A failure that disables the subscription and is not saved yet counts as later than the operator's change.
            OperatorChange::Paused | OperatorChange::Resumed if self.is_disabling() => {}
            OperatorChange::Paused => self.suspension = Some(Suspension::Paused),
            OperatorChange::Resumed => {
                self.suspension = None;
                self.failure_state.resume();
                self.lanes.forget_failures();
                self.breaker = CircuitBreaker::default();
            }
            OperatorChange::RetryNow => self.end_all_waits(now),
            OperatorChange::Skipped { sequence } => {
                self.give_up_if_stuck(|stuck_on| stuck_on == sequence);
                self.commands.changed(stored.has_commands);
            }
            OperatorChange::CursorMoved => self.restore(stored, now),
            OperatorChange::Erased => self.begin_erasure(stored.last_erasure),
            OperatorChange::CommandsChanged => self.commands.changed(stored.has_commands),
            OperatorChange::Edited => self.replace_definition(loaded, now),
            OperatorChange::HandedOver => {
                self.discard_unsaved_responses();
                self.failure_state.discard_response();
                self.lanes.discard_responses();
            }
            OperatorChange::Unknown => {
                self.restore(stored, now);
                self.begin_erasure(stored.last_erasure);
            }
        }
    }

    fn is_disabling(&self) -> bool {
        self.storage.unsaved.iter().any(|record| record.disables && !record.is_recorded)
    }

    /// What an edit calls for depends on the definition that this schedule has been working with, so only the schedule
    /// can tell.
    fn replace_definition(&mut self, loaded: &Loaded, now: Moment) {
        let earlier = std::mem::replace(&mut self.subscription, Arc::clone(&loaded.subscription));
        if self.subscription.must_discard_responses_of(&earlier) {
            self.discard_unsaved_responses();
        }
        if self.subscription.rules.filter != earlier.rules.filter {
            self.commands.changed(loaded.stored.has_commands);
        }
        if self.subscription.retry_conditions() != earlier.retry_conditions() {
            self.end_all_waits(now);
        }
    }

    /// Covers the requests that are still in flight too.
    fn discard_unsaved_responses(&mut self) {
        self.slots.discard_responses();
        for record in &mut self.storage.unsaved {
            record.attempt.outcome.discard_response();
        }
    }
}
