//! Sends tests, resends and parked events, in the same slots and lanes as the live events.

use super::Schedule;
use super::commands::{CommandEvents, CommandStage};
use super::lane::Activity;
use super::step::{SendReason, Step};
use super::turns::Turn;
use crate::model::progress::{CommandKind, LaneId};
use crate::model::time::Moment;

impl Schedule {
    /// Reads the next command, or sends its next event. Returns `None` if there is no command, or it has to wait.
    pub(super) fn run_command(&mut self, now: Moment) -> Option<Step> {
        let (command, sequence, lane) = match &self.commands.stage {
            CommandStage::Unread => {
                self.commands.stage = CommandStage::Reading { is_outdated: false };
                return Some(Step::ReadCommand);
            }
            CommandStage::Ready(ready) => {
                let next = ready.events.front()?;
                (ready.command, next.sequence, LaneId::of(next, self.lanes.order))
            }
            CommandStage::None | CommandStage::Reading { .. } | CommandStage::Sending(_) => return None,
        };
        let paused_until = self.commands.paused_until(command, sequence).max(self.breaker.resumes_at());
        let paused_until = paused_until.max(self.tenant_limits.retries_wait_until(now.steady));
        let is_suspended = command.kind == CommandKind::ResendMany && self.suspension.is_some();
        if is_suspended || (command.kind.is_bulk() && self.must_wait(paused_until, now)) {
            return None;
        }
        match self.lanes.get(&lane).map(|lane| lane.activity) {
            Some(Activity::Reading | Activity::Sending) => return None,
            Some(Activity::Queued) => self.queues.remove(&lane),
            Some(Activity::Idle) | None => {}
        }
        let CommandStage::Ready(mut ready) = std::mem::take(&mut self.commands.stage) else { return None };
        let event = ready.events.pop_front()?;
        self.commands.stage = CommandStage::Sending(Some(ready));
        Some(self.send(lane, SendReason::Command(command), event, Vec::new(), now))
    }

    /// Handles the result of a [`Step::ReadCommand`]: the next command with at least one event, or `None` if there is
    /// none.
    pub fn command_read(&mut self, next: Option<Box<CommandEvents>>) {
        self.commands.stage = match self.commands.stage {
            CommandStage::Reading { is_outdated: true } => CommandStage::Unread,
            _ => next.map_or(CommandStage::None, CommandStage::Ready),
        };
        // The command used its turn for the read, so give it another for the request.
        self.turn = Turn::Command;
    }
}
