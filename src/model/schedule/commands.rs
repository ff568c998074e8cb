//! Tests and retries of parked events. One is under way at a time, in the same slots as the live events.

use std::time::{Duration, Instant};

use super::Schedule;
use super::lane::Activity;
use super::step::{SendReason, Step};
use super::turns::Turn;
use crate::model::attempt::{Blame, Outcome};
use crate::model::event::Event;
use crate::model::progress::{Command, CommandKind, LaneId};
use crate::model::time::Moment;

#[derive(Default)]
enum Stage {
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
    stage: Stage,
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

impl Schedule {
    pub(super) fn run_command(&mut self, now: Moment) -> Option<Step> {
        let (command, lane) = match &self.commands.stage {
            Stage::Unread => {
                self.commands.stage = Stage::Reading { is_outdated: false };
                return Some(Step::ReadCommand);
            }
            Stage::Ready(ready) => (ready.0, LaneId::of(&ready.1, self.lanes.order)),
            Stage::None | Stage::Reading { .. } | Stage::Sending => return None,
        };
        let paused_until = self.commands.paused_until.max(self.brake.until.map(|until| until.steady));
        if command.kind == CommandKind::RetryAll && self.must_wait(paused_until, now) {
            return None;
        }
        match self.lanes.get(&lane).map(|lane| lane.activity) {
            Some(Activity::Reading | Activity::Sending) => return None,
            Some(Activity::Queued) => self.queues.remove(&lane),
            Some(Activity::Idle) | None => {}
        }
        let Stage::Ready(ready) = std::mem::replace(&mut self.commands.stage, Stage::Sending) else { return None };
        Some(self.send(lane, SendReason::Command(command), ready.1, Vec::new(), now))
    }

    /// Takes the next command with its event, or `None` if there is none.
    pub fn command_read(&mut self, next: Option<(Command, Event)>) {
        self.commands.stage = match self.commands.stage {
            Stage::Reading { is_outdated: true } => Stage::Unread,
            _ => next.map_or(Stage::None, |next| Stage::Ready(Box::new(next))),
        };
        // Its turn was spent on the reading.
        self.turn = Turn::Command;
    }
}
