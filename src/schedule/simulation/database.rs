//! The simulated database: the stored state, changed by the same rules as the real statements follow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::event::Event;
use crate::model::filter::Filter;
use crate::model::names::Sequence;
use crate::model::progress::{Command, CommandKind, LaggingLane, LaneId, Progress, Replay, RetryState, Suspension};
use crate::schedule::{OperatorChange, Save, SendReason, StoredState, Version};

#[derive(Clone, Default)]
pub struct Database {
    /// The stored state but for its lagging lanes and its changes.
    pub stored: StoredState,
    pub lagging: BTreeMap<LaneId, LaggingLane>,
    pub parked: BTreeSet<Sequence>,
    /// The commands, each with the last parked event that it has tried.
    pub commands: VecDeque<(Command, Sequence)>,
    /// The table `operator_changes`, oldest first.
    pub announced: Vec<Announced>,
}

#[derive(Clone)]
pub struct Announced {
    pub change: OperatorChange,
    /// The version that the change led to.
    pub version: Version,
}

impl Database {
    pub fn load(&self, known: Option<Version>) -> StoredState {
        let is_news = |it: &&Announced| known.is_some_and(|known| it.version.revision > known.revision);
        StoredState {
            operator_changes: Vec::from_iter(self.announced.iter().filter(is_news).map(|it| it.change)),
            lagging: self.lagging.values().filter(|_| known != Some(self.stored.version)).cloned().collect(),
            last_parked: self.parked.last().copied().unwrap_or_default(),
            has_commands: !self.commands.is_empty(),
            ..self.stored.clone()
        }
    }

    pub fn save(&mut self, save: &Save) -> bool {
        if save.version != self.stored.version {
            return false;
        }
        self.stored.version.writes += save.writes();
        self.stored.attempt_count += save.new_records().count() as i64;
        if save.is_plain_success {
            let attempt = &save.records[0].attempt;
            self.stored.progress.cursor = attempt.through();
            self.stored.progress.last_success_at = Some(attempt.ended_at());
            return true;
        }
        self.stored.progress = save.progress.clone();
        self.stored.retry_state = save.retry_state;
        self.stored.position = save.position.clone();
        self.lagging.extend(save.lagging.iter().map(|lane| (lane.id.clone(), lane.clone())));
        self.lagging.retain(|id, _| !save.caught_up.contains(id));
        self.parked.extend(save.records.iter().filter(|record| record.parks).map(|record| record.attempt.sequence));
        self.parked.retain(|sequence| !save.unparks.contains(sequence));
        for record in save.new_records() {
            let SendReason::Command(command) = record.flight.reason else { continue };
            if command.kind != CommandKind::RetryAll {
                self.commands.retain(|(stored, _)| *stored != command);
            } else if let Some((_, tried)) = self.commands.iter_mut().find(|(stored, _)| *stored == command) {
                *tried = record.attempt.sequence;
            }
        }
        true
    }

    /// Returns the next command and, unless it is a test, the sequence of its next parked event.
    pub fn next_command(&mut self) -> Option<(Command, Option<Sequence>)> {
        while let Some((command, tried)) = self.commands.front().copied() {
            match (command.kind, self.parked.range(tried.next()..).next()) {
                (CommandKind::Test, _) => return Some((command, None)),
                (_, Some(parked)) => return Some((command, Some(*parked))),
                (_, None) => self.commands.pop_front(),
            };
        }
        None
    }

    pub fn is_done(&self, event: &Event) -> bool {
        let Some(window) = &self.stored.position.window else { return event.sequence <= self.stored.progress.cursor };
        let lane = self.lagging.get(&LaneId::of(event, self.stored.position.order));
        event.sequence <= window.frontier
            && window.open.binary_search(&event.sequence).is_err()
            && lane.is_none_or(|lane| event.sequence <= lane.cursor)
    }

    pub fn check_backlog(&self, feed: &[Event]) -> anyhow::Result<()> {
        let Some(window) = &self.stored.position.window else { return Ok(()) };
        let reached = feed.iter().take_while(|event| event.sequence <= window.frontier);
        let undone = reached.filter(|event| !event.is_erased && !self.is_done(event)).count();
        anyhow::ensure!(window.undone == undone as i64, "the backlog is wrong: {window:?}, not {undone}");
        Ok(())
    }

    pub fn unpark_erased(&mut self, feed: &[Event]) {
        for event in feed.iter().filter(|event| event.is_erased) {
            self.parked.remove(&event.sequence);
        }
    }
}

/// What operators do, as in `store::delivery::control`.
impl Database {
    /// Does what `hookrail.announce` does.
    pub fn announce(&mut self, change: OperatorChange) {
        self.stored.version.revision += 1;
        let version = self.stored.version;
        self.announced.retain(|it| it.version.writes >= version.writes && it.change != change);
        self.announced.push(Announced { change, version });
    }

    pub fn pause(&mut self) {
        self.stored.progress.suspension = Some(Suspension::Paused);
        self.announce(OperatorChange::Paused);
    }

    pub fn resume(&mut self) {
        let Progress { cursor, last_success_at, suspension: Some(_), .. } = self.stored.progress else { return };
        self.stored.progress = Progress { cursor, last_success_at, ..Progress::default() };
        self.clear_retry_state();
        for lane in self.lagging.values_mut() {
            lane.stuck = None;
        }
        self.announce(OperatorChange::Resumed);
    }

    pub fn retry_now(&mut self) {
        self.stored.progress.next_attempt_at = None;
        for stuck in self.lagging.values_mut().filter_map(|lane| lane.stuck.as_mut()) {
            stuck.next_attempt_at = None;
        }
        self.announce(OperatorChange::RetryNow);
    }

    pub fn enqueue(&mut self, command: Command) {
        if command.kind.is_bulk() {
            self.commands.push_back((command, Sequence::ZERO));
        } else {
            self.commands.push_front((command, Sequence::ZERO));
        }
        self.announce(OperatorChange::CommandsChanged);
    }

    /// Skips a stuck event, if there is one, and returns it.
    pub fn skip(&mut self, feed: &[Event], filter: &Filter) -> Option<Sequence> {
        let sequence = match self.stored.retry_state {
            RetryState::Lane(tries) if tries.failed == 0 => return None,
            RetryState::Lane(_) => self.skip_next(feed, filter)?,
            RetryState::Breaker(_) => self.skip_stuck()?,
        };
        self.parked.insert(sequence);
        self.unpark_erased(feed);
        Some(sequence)
    }

    fn skip_next(&mut self, feed: &[Event], filter: &Filter) -> Option<Sequence> {
        let cursor = self.stored.progress.cursor;
        let mut waiting =
            feed.iter().filter(|event| event.sequence > cursor && !event.is_erased && filter.wants(event));
        let next = waiting.next()?;
        self.move_cursor(next.sequence);
        if waiting.next().is_none() {
            self.stored.progress.failures = 0;
            self.stored.progress.failure = None;
            self.stored.progress.failing_since = None;
        }
        Some(next.sequence)
    }

    fn skip_stuck(&mut self) -> Option<Sequence> {
        let lane = self.lagging.values_mut().find(|lane| lane.stuck.is_some())?;
        let sequence = lane.cursor.next();
        lane.cursor = sequence;
        lane.stuck = None;
        self.stored.position.window.as_mut().expect("a lagging lane needs a window").undone -= 1;
        self.announce(OperatorChange::Skipped { sequence });
        Some(sequence)
    }

    pub fn replay(&mut self, after: Sequence, is_serial: bool) {
        if after < self.stored.frontier() {
            self.stored.replay = Replay { through: self.stored.frontier().max(self.stored.replay.through), is_serial };
            self.move_cursor(after);
        }
    }

    fn move_cursor(&mut self, cursor: Sequence) {
        if cursor != self.stored.progress.cursor {
            self.stored.progress.cursor = cursor;
            self.clear_retry_state();
        }
        self.stored.position.window = None;
        self.lagging.clear();
        self.announce(OperatorChange::CursorMoved);
    }

    fn clear_retry_state(&mut self) {
        self.stored.progress.next_attempt_at = None;
        self.stored.retry_state = match self.stored.retry_state {
            RetryState::Lane(_) => RetryState::Lane(Default::default()),
            RetryState::Breaker(_) => RetryState::Breaker(Default::default()),
        };
    }
}
