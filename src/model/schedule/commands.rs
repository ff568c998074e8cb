//! Tests and retries of parked events. One is under way at a time.

use std::time::{Duration, Instant};

use crate::model::attempt::{Blame, Outcome};
use crate::model::event::Event;
use crate::model::progress::Command;

#[derive(Default)]
pub enum Stage {
    #[default]
    None,
    Unread,
    Reading {
        is_outdated: bool,
    },
    Ready(Box<(Command, Event)>),
    Sending,
}

#[derive(Default)]
pub struct Commands {
    pub stage: Stage,
    /// Only a command that someone waits for goes before then.
    pub paused_until: Option<Instant>,
    /// The parked events in a row that did not reach a working receiver.
    unreached: u32,
}

impl Commands {
    pub fn holds_a_slot(&self) -> bool {
        matches!(self.stage, Stage::Reading { .. })
    }

    /// The stored commands may have changed, so one that is not sent yet is read again.
    pub fn changed(&mut self, are_any: bool) {
        self.stage = match self.stage {
            Stage::Reading { .. } => Stage::Reading { is_outdated: true },
            Stage::Sending => Stage::Sending,
            _ if are_any => Stage::Unread,
            _ => Stage::None,
        }
    }

    /// Takes in the retry of a parked event. One that is refused holds no other up, but a receiver that
    /// is down or overloaded gets the usual pauses.
    pub fn note_retry(&mut self, outcome: &Outcome, now: Instant, pause: impl Fn(u32) -> Duration) {
        let is_unreached = matches!(outcome.status, None | Some(429 | 502..=504));
        self.unreached = if is_unreached { self.unreached.saturating_add(1) } else { 0 };
        let pauses = if outcome.blame() == Blame::Overload { self.unreached } else { self.unreached.saturating_sub(2) };
        self.paused_until = (pauses > 0).then(|| now + pause(pauses));
    }

    pub fn look_for_the_next(&mut self) {
        self.stage = Stage::Unread;
    }
}
