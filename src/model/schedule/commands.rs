//! Tests, resends and retries of parked events. One is under way at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::attempt::{Attempt, Blame};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::progress::{Command, CommandKind};

/// For a subscription with no `retry.limit`: one event must not hold up a resend for ever.
const RESEND_RETRIES: u32 = 3;

#[derive(Default)]
pub enum CommandStage {
    #[default]
    None,
    Unread,
    Reading {
        is_outdated: bool,
    },
    Ready(Box<CommandEvents>),
    /// It has the events that follow the one that is out.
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
    /// What failed last, which the rest is about.
    last_target: Target,
    paused_until: Option<Instant>,
    /// Its failures in a row.
    failures: u32,
    /// Those of them that reached the receiver.
    strikes: u32,
}

/// A command's id. A resend's failures are those of one event, so it has that too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Target(i64, Option<Sequence>);

impl Target {
    fn of(command: Command, sequence: Sequence) -> Self {
        Self(command.id, (command.kind == CommandKind::ResendMany).then_some(sequence))
    }
}

impl Commands {
    pub fn holds_a_slot(&self) -> bool {
        matches!(self.stage, CommandStage::Reading { .. })
    }

    /// The stored commands may have changed, so one that is not sent yet is read again.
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

    /// A resend that waits at this event need not, since the receiver has taken it.
    pub fn note_success(&mut self, sequence: Sequence) {
        if self.last_target.1 == Some(sequence) {
            self.end_pause();
        }
    }

    pub fn end_pause(&mut self) {
        self.paused_until = None;
    }

    /// Takes in an attempt of a bulk command, and returns whether its event is tried again.
    ///
    /// Parked events are tried once each, with the usual pauses for a receiver that is down. A resend stays with its
    /// event while the receiver is down. It gives the event up if that is refused, or fails `retries` more times.
    pub fn note_outcome(
        &mut self,
        command: Command,
        Attempt { sequence, outcome, .. }: &Attempt,
        retries: Option<u32>,
        now: Instant,
        pause: impl Fn(u32) -> Duration,
    ) -> bool {
        let (is_resend, target) = (command.kind == CommandKind::ResendMany, Target::of(command, *sequence));
        if std::mem::replace(&mut self.last_target, target) != target {
            (self.failures, self.strikes) = (0, 0);
        }
        let is_transient = outcome.failure.is_some() && outcome.blame() != Blame::Event;
        let counts = outcome.is_receiver_unavailable()
            || (is_resend && is_transient && self.strikes < retries.unwrap_or(RESEND_RETRIES));
        self.failures = if counts { self.failures.saturating_add(1) } else { 0 };
        self.strikes += u32::from(counts && !outcome.is_receiver_unavailable());
        let failures_without_pause = if is_resend || outcome.blame() == Blame::Overload { 0 } else { 2 };
        self.paused_until =
            (self.failures > failures_without_pause).then(|| now + pause(self.failures - failures_without_pause));
        is_resend && counts
    }

    /// The events that were read ahead may not be the next any more.
    pub fn forget_following(&mut self) {
        match &mut self.stage {
            CommandStage::Ready(_) => self.stage = CommandStage::Unread,
            CommandStage::Sending(following) => *following = None,
            _ => {}
        }
    }

    pub fn advance(&mut self) {
        self.stage = match std::mem::take(&mut self.stage) {
            CommandStage::Sending(Some(following)) if !following.events.is_empty() => CommandStage::Ready(following),
            _ => CommandStage::Unread,
        };
    }

    /// Whether it holds a parked event among these, which need no retry once they are delivered.
    pub fn would_retry_any(&self, sequences: &[Sequence]) -> bool {
        let (CommandStage::Ready(next) | CommandStage::Sending(Some(next))) = &self.stage else { return false };
        next.command.kind == CommandKind::RetryAll
            && next.events.iter().any(|it| sequences.binary_search(&it.sequence).is_ok())
    }
}
