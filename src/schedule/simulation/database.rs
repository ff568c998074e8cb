//! The simulated database: the stored state, changed by the same rules as the real statements follow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{Command, CommandKind, LaggingLane, LaneId, Replay, Suspension};
use crate::schedule::{Save, SendReason, StoredState};

#[derive(Clone, Default)]
pub struct Database {
    /// The stored state but for its lagging lanes, which are in `lagging`.
    pub stored: StoredState,
    pub lagging: BTreeMap<LaneId, LaggingLane>,
    pub parked: BTreeSet<Sequence>,
    /// The commands, each with the last parked event that it has tried.
    pub commands: VecDeque<(Command, Sequence)>,
}

impl Database {
    pub fn load(&self) -> StoredState {
        StoredState {
            lagging: self.lagging.values().cloned().collect(),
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
        if save.is_plain_success {
            let (attempt, progress) = (&save.records[0].attempt, &mut self.stored.progress);
            (progress.cursor, progress.last_success_at) = (attempt.through(), Some(attempt.ended_at()));
            return true;
        }
        (self.stored.progress, self.stored.position) = (save.progress.clone(), save.position.clone());
        self.lagging.extend(save.lagging.iter().map(|lane| (lane.id.clone(), lane.clone())));
        save.caught_up.iter().for_each(|id| _ = self.lagging.remove(id));
        self.parked.extend(save.records.iter().filter(|record| record.parks).map(|record| record.attempt.sequence));
        save.unparks.iter().for_each(|sequence| _ = self.parked.remove(sequence));
        for record in save.new_records() {
            let SendReason::Command(command) = record.flight.reason else { continue };
            self.commands.retain_mut(|(stored, tried)| {
                *tried = if *stored == command { record.attempt.sequence } else { *tried };
                *stored != command || command.kind == CommandKind::RetryAll
            });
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

    pub fn revise(&mut self) {
        self.stored.version.revision += 1;
        self.stored.change_count += 1;
    }

    pub fn pause(&mut self) {
        self.stored.progress.suspension = Some(Suspension::Paused);
    }

    pub fn resume(&mut self) {
        if self.stored.progress.resume() {
            self.lagging.values_mut().for_each(|lane| lane.stuck = None);
        }
    }

    pub fn end_waits(&mut self) {
        self.stored.wakes += 1;
        self.stored.progress.next_attempt_at = None;
        self.lagging.values_mut().filter_map(|lane| lane.stuck.as_mut()).for_each(|stuck| stuck.next_attempt_at = None);
    }

    /// Skips a stuck event, if there is one, and returns it.
    pub fn skip(&mut self, feed: &[Event]) -> Option<Sequence> {
        let StoredState { progress, position, version, .. } = &mut self.stored;
        let sequence = if position.order == Order::Feed {
            let next = feed.iter().find(|event| event.sequence > progress.cursor).filter(|_| progress.tries > 0)?;
            progress.move_to(next.sequence);
            if feed.last() == Some(next) {
                progress.clear_failure();
            }
            version.epoch += 1;
            next.sequence
        } else {
            let lane = self.lagging.values_mut().find(|lane| lane.stuck.is_some())?;
            (lane.cursor, lane.stuck) = (lane.cursor.next(), None);
            position.window.as_mut().expect("a lagging lane needs a window").undone -= 1;
            lane.cursor
        };
        self.parked.insert(sequence);
        Some(sequence)
    }

    pub fn replay(&mut self, after: Sequence, is_serial: bool) {
        self.stored.replay = Replay { through: self.stored.frontier().max(self.stored.replay.through), is_serial };
        let had_window = self.stored.position.window.take().is_some();
        self.stored.version.epoch += i64::from(had_window || after != self.stored.progress.cursor);
        self.stored.progress.move_to(after);
        self.lagging.clear();
    }
}
