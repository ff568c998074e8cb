//! The state of the command in progress: a test, a resend or a retry of parked events. Commands run one at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::attempt::{Attempt, FailureCause};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::{Command, CommandKind};

/// How often a bulk resend retries an event if the subscription has no `retry.limit`. One event must not hold up a
/// resend for ever.
const RESEND_RETRIES: u32 = 3;
/// A retry of all parked events takes the receiver to be down once more than this many have failed in a row.
const RETRY_ALL_FAILURES_WITHOUT_PAUSE: u32 = 2;

#[derive(Default)]
pub enum CommandStage {
    /// No command is stored.
    #[default]
    None,
    /// A command may be stored, and must be read.
    Unread,
    /// The next command is being read. `is_outdated` is set if the stored commands changed meanwhile.
    Reading {
        is_outdated: bool,
    },
    Ready(Box<CommandEvents>),
    /// A request of the command is in flight. This holds the command's next events, if they are still valid.
    Sending(Option<Box<CommandEvents>>),
}

/// A command with its next events. Only a bulk command has more than one.
pub struct CommandEvents {
    pub command: Command,
    pub events: VecDeque<Event>,
}

#[derive(Default)]
pub struct Commands {
    pub stage: CommandStage,
    /// What the last attempt of a bulk command was for. The three fields below belong to it.
    last_target: Target,
    paused_until: Option<Instant>,
    /// The number of consecutive failures, which sets the length of the pause.
    failures: u32,
    /// The number of failures that the receiver itself answered. Only those count toward the retry limit.
    failures_toward_limit: u32,
}

/// What failures are counted for: a command's id and, for a bulk resend, the sequence of one event.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Target {
    command: i64,
    event: Option<Sequence>,
}

impl Target {
    fn of(command: Command, sequence: Sequence) -> Self {
        Self { command: command.id, event: (command.kind == CommandKind::ResendMany).then_some(sequence) }
    }
}

impl Commands {
    pub fn holds_a_slot(&self) -> bool {
        matches!(self.stage, CommandStage::Reading { .. })
    }

    /// Notes that the stored commands may have changed, so that one which is not in flight is read again.
    pub fn changed(&mut self, are_any: bool) {
        self.stage = match self.stage {
            CommandStage::Reading { .. } => CommandStage::Reading { is_outdated: true },
            CommandStage::Sending(_) => CommandStage::Sending(None),
            _ if are_any => CommandStage::Unread,
            _ => CommandStage::None,
        }
    }

    pub fn paused_until(&self, command: Command, sequence: Sequence) -> Option<Instant> {
        self.paused_until.filter(|_| Target::of(command, sequence) == self.last_target)
    }

    /// Ends the pause of a bulk resend that waits at `sequence`, since the receiver has now accepted that event.
    pub fn note_success(&mut self, sequence: Sequence) {
        if self.last_target.event == Some(sequence) {
            self.end_pause();
        }
    }

    pub fn end_pause(&mut self) {
        self.paused_until = None;
    }

    /// Records an attempt of a bulk command, and returns whether its event is to be tried again.
    ///
    /// A retry of all parked events tries each once, and pauses as usual while the receiver is down. A resend keeps
    /// retrying its event while the receiver is down. It gives the event up if the receiver refuses it, or fails it
    /// `retries` more times.
    pub fn note_outcome(
        &mut self,
        command: Command,
        Attempt { sequence, outcome, .. }: &Attempt,
        retries: Option<u32>,
        now: Instant,
        pause: impl Fn(u32) -> Duration,
    ) -> bool {
        let is_resend = command.kind == CommandKind::ResendMany;
        let target = Target::of(command, *sequence);
        if target != self.last_target {
            self.last_target = target;
            self.failures = 0;
            self.failures_toward_limit = 0;
        }
        let is_transient = outcome.failure.is_some() && outcome.cause() != FailureCause::Event;
        let counts = outcome.is_receiver_unavailable()
            || (is_resend && is_transient && self.failures_toward_limit < retries.unwrap_or(RESEND_RETRIES));
        self.failures = if counts { self.failures.saturating_add(1) } else { 0 };
        if counts && !outcome.is_receiver_unavailable() {
            self.failures_toward_limit += 1;
        }
        let failures_without_pause =
            if is_resend || outcome.cause() == FailureCause::Overload { 0 } else { RETRY_ALL_FAILURES_WITHOUT_PAUSE };
        self.paused_until =
            (self.failures > failures_without_pause).then(|| now + pause(self.failures - failures_without_pause));
        is_resend && counts
    }

    /// Drops the events that were read ahead, because they may no longer be the command's next ones.
    pub fn forget_following(&mut self) {
        match &mut self.stage {
            CommandStage::Ready(_) => self.stage = CommandStage::Unread,
            CommandStage::Sending(following) => *following = None,
            _ => {}
        }
    }

    /// Moves on after a request has ended: to the next event that was read ahead, or else to a new read.
    pub fn advance(&mut self) {
        self.stage = match std::mem::take(&mut self.stage) {
            CommandStage::Sending(Some(following)) if !following.events.is_empty() => CommandStage::Ready(following),
            _ => CommandStage::Unread,
        };
    }

    /// Whether any of `sequences` is among the parked events that were read ahead. Such an event needs no retry once it
    /// has been delivered.
    pub fn would_retry_any(&self, sequences: &[Sequence]) -> bool {
        let (CommandStage::Ready(next) | CommandStage::Sending(Some(next))) = &self.stage else { return false };
        next.command.kind == CommandKind::RetryAll
            && next.events.iter().any(|it| sequences.binary_search(&it.sequence).is_ok())
    }
}
