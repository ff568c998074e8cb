//! Stands in for the DeliveryActor: carries out the schedule's steps, and answers each after a random delay.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::checks::allowed_slots;
use super::world::{InjectedBug, World};
use crate::model::attempt::{Attempt, Failure, Outcome};
use crate::model::event::Event;
use crate::model::failure::FailureKind;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::page::{NextPage, Page};
use crate::model::progress::LaneId;
use crate::schedule::{
    CommandEvents, ErasureCheck, ErasureFindings, InFlight, LaneRead, Loaded, OperatorChange, Permit, RequestId, Save,
    Schedule, SendReason, Step, Version,
};

pub enum Answer {
    /// The state is as it was when the load began, so an operator can change it before it arrives.
    Load(Box<Loaded>),
    Save(Arc<Save>),
    /// The save went on running in the database after its connection broke.
    LateSave(Box<Save>),
    /// `Open` and `Lane` hold the events as they were when the read began, so an erasure can happen before they arrive.
    Open(Vec<Sequence>, Vec<Event>),
    Lane(LaneRead, Vec<Event>),
    Command,
    Erased(ErasureCheck, ErasureFindings),
    Attempt {
        flight: InFlight,
        attempt: Box<Attempt>,
    },
    Reload,
}

impl World {
    pub fn loaded(&self, known: Option<Version>) -> Loaded {
        let mut stored = self.database.load(known);
        match self.injected_bug {
            Some(InjectedBug::ForgetPause) => stored.operator_changes.retain(|it| *it != OperatorChange::Paused),
            Some(InjectedBug::ForgetSkip) => {
                stored.operator_changes.retain(|it| !matches!(it, OperatorChange::Skipped { .. }))
            }
            _ => {}
        }
        Loaded { stored, subscription: self.subscription.clone() }
    }

    fn of_lane(&self, lane: &LaneId, after: Sequence, through: Sequence) -> impl Iterator<Item = &Event> {
        let order = if lane.event.is_some() { Order::None } else { Order::Key };
        let within = self.feed.iter().filter(move |it| after < it.sequence && it.sequence <= through);
        within.filter(move |it| !it.is_erased && LaneId::of(it, order) == *lane)
    }

    /// Starts steps until the schedule waits. Returns when it wants to be woken, or `None` if it has stopped.
    pub fn start_steps(&mut self, schedule: &mut Schedule) -> anyhow::Result<Option<Duration>> {
        for _ in 0..10_000 {
            match schedule.next(self.now(), if self.permit == Permit::Send { self.share } else { self.permit }) {
                Step::Load(known) => self.answer_within(3, Answer::Load(self.loaded(Some(known)).into())),
                Step::Save(save) => {
                    if self.injected_bug == Some(InjectedBug::SkipWaitForSave) {
                        schedule.saved(self.now(), |_| ());
                    }
                    self.answer_within(5, Answer::Save(save));
                }
                Step::ReadFeed(after) => self.feed_read = Some((after, self.elapsed + Duration::from_millis(1))),
                Step::ReadOpen(asked) => {
                    let events = self.feed.iter().filter(|it| asked.contains(&it.sequence)).cloned().collect();
                    self.answer_within(30, Answer::Open(asked, events));
                }
                Step::ReadLane(read) => {
                    let events = self.of_lane(&read.lane, read.after, read.through).take(read.most).cloned().collect();
                    self.answer_within(5, Answer::Lane(read, events));
                }
                Step::ReadErased(asked) => {
                    let findings = self.find_erased(&asked);
                    self.answer_within(5, Answer::Erased(asked, findings));
                }
                Step::ReadCommand => self.answer_within(5, Answer::Command),
                Step::Send { flight, first, rest } => self.send(schedule, flight, &first, &rest)?,
                Step::Wait(until) => return Ok(Some(until.map_or(Duration::MAX, |until| until - self.start.steady))),
                Step::Stop => return Ok(None),
            }
        }
        anyhow::bail!("the schedule never waits")
    }

    fn find_erased(&self, asked: &ErasureCheck) -> ErasureFindings {
        let named = self.feed.iter().filter(|it| asked.held.contains(&it.sequence));
        let erased = named.filter(|event| event.is_erased).map(|event| event.sequence).collect();
        let left = asked.unread_ranges.iter().map(|it| self.of_lane(&it.lane, it.after, it.through).count() as i64);
        ErasureFindings { erased, left: left.collect() }
    }

    fn send(&mut self, schedule: &mut Schedule, flight: InFlight, first: &Event, rest: &[Event]) -> anyhow::Result<()> {
        let events = Vec::from_iter([first].into_iter().chain(rest));
        self.check_request(schedule, &flight, &events)?;
        self.most_slots = self.most_slots.max(allowed_slots(schedule) as usize);
        self.last_sent_at = Some(self.elapsed);
        self.checker.tried.insert(first.sequence);

        let status = (self.receiver)(&events, self.elapsed);
        if status == 204 {
            // A parked event that an operator sends may still be due in its lane, after a replay.
            let is_command = matches!(flight.reason, SendReason::Command(_));
            let is_due_again = |sequence: &&Sequence| is_command && !self.checker.accepted.contains(sequence);
            self.checker.may_repeat.extend(Vec::from_iter(flight.sequences.iter().filter(is_due_again)));
            self.checker.accepted.extend(flight.sequences.iter());
        }
        let attempt = Attempt {
            sequence: first.sequence,
            last_sequence: schedule.subscription().rules.batch.and(flight.sequences.last().copied()),
            action: first.content.action.clone(),
            at: self.now().wall,
            duration: Duration::ZERO,
            outcome: Outcome::answered(status, "the content".into(), None),
            trigger: Some(flight.trigger),
            format: None,
        };
        if self.injected_bug == Some(InjectedBug::FreeLaneEarly) {
            schedule.enqueue(flight.lane.clone());
        }
        self.checker.requests += 1;
        self.checker.out.insert(flight.id, first.clone());
        self.in_flight.push(flight.sequences.clone());
        self.answer_within(50, Answer::Attempt { flight, attempt: attempt.into() });
        Ok(())
    }

    pub fn answer_feed_read(&mut self, schedule: &mut Schedule, head: Sequence) {
        let Some((after, _)) = self.feed_read.take() else { return };
        // A page that was read for another subscription may begin earlier.
        let next = self.feed.partition_point(|event| event.sequence <= after);
        let from = next.saturating_sub(self.random.random_range(0..3));
        let to = next + self.random.random_range(1..40);
        let cached = self.cached.take().filter(|(feed, _)| feed.len() > next);
        let (feed, last_erasure) =
            cached.as_ref().map_or((&self.feed, self.database.stored.last_erasure), |it| (&it.0, it.1));
        let events = feed[from..to.min(feed.len())].to_vec();
        let page = Page::new(after.min(events[0].sequence.previous()), events[events.len() - 1].sequence, events);
        schedule.page_read(Some(NextPage {
            read_time: Duration::ZERO,
            page,
            head,
            change_count: self.database.stored.change_count,
            last_erasure,
        }));
    }

    pub fn answer(&mut self, schedule: &mut Schedule, answer: Answer) -> anyhow::Result<()> {
        let now = self.now();
        match answer {
            Answer::Reload => schedule.reload(),
            Answer::Load(loaded) => schedule.loaded(*loaded, now),
            Answer::Save(save) => self.answer_save(schedule, Arc::unwrap_or_clone(save))?,
            Answer::LateSave(save) => _ = self.store(&save)?,
            Answer::Open(asked, events) => schedule.open_read(&asked, events),
            Answer::Erased(asked, findings) => self.cancel(&schedule.erased_read(&asked, findings)),
            Answer::Lane(read, events) => {
                let through = events.last().map_or(read.through, |last| last.sequence);
                schedule.lane_read(read, events, through);
            }
            Answer::Command => schedule.command_read(self.read_command()),
            Answer::Attempt { flight, attempt } => {
                self.checker.out.remove(&flight.id);
                schedule.attempt_ended(flight, *attempt, now, self.random.random());
                let parked = schedule.storage.unsaved.last().filter(|record| record.parks);
                self.checker.given_up.extend(parked.map(|record| record.attempt.sequence));
            }
        }
        Ok(())
    }

    fn read_command(&mut self) -> Option<Box<CommandEvents>> {
        let stored_commands = self.database.commands.len();
        let next = self.database.next_command();
        if self.database.commands.len() < stored_commands {
            // The deletion of a finished command waits for the disk.
            self.durable = self.database.clone();
        }
        let (command, first_parked) = next?;
        let events = match first_parked {
            Some(first) => {
                let parked = self.database.parked.range(first..).take(3);
                parked.filter_map(|it| self.feed.iter().find(|event| event.sequence == *it)).cloned().collect()
            }
            None => [Event::test(self.now().wall)].into(),
        };
        Some(Box::new(CommandEvents { command, events }))
    }

    /// Makes these requests fail. The receiver may have accepted the rest of such a batch.
    fn cancel(&mut self, requests: &[RequestId]) {
        for answer in self.answers.values_mut() {
            if let Answer::Attempt { flight, attempt } = answer
                && requests.contains(&flight.id)
            {
                attempt.outcome = Failure::of(FailureKind::CancelledByErasure).into();
                self.checker.may_repeat.extend(flight.sequences.iter());
            }
        }
    }

    /// Returns whether the save took effect.
    fn store(&mut self, save: &Save) -> anyhow::Result<bool> {
        let suspension_before = self.database.stored.progress.suspension;
        if !self.database.save(save) {
            return Ok(false);
        }
        self.database.unpark_erased(&self.feed);
        self.checker.record(save)?;
        self.check_save(save, suspension_before)?;
        if save.has_effects() {
            self.durable = self.database.clone();
        }
        Ok(true)
    }

    fn answer_save(&mut self, schedule: &mut Schedule, mut save: Save) -> anyhow::Result<()> {
        if self.injected_bug == Some(InjectedBug::ForgetLagging) {
            save.lagging.clear();
        }
        let is_answered = !self.random.random_ratio(self.unanswered_saves, 100);
        let runs_now = is_answered || self.random.random();
        let is_saved = runs_now && self.store(&save)?;
        // A statement sees the row as it was when it began, so only one that found its version can wait and go on.
        if !runs_now && self.random.random() && save.version == self.database.stored.version {
            self.answer_within(10, Answer::LateSave(save.clone().into()));
        }
        let is_confirmed = is_saved && is_answered;
        if is_confirmed {
            for record in &save.records {
                if let Some(index) = self.in_flight.iter().position(|it| *it == record.flight.sequences) {
                    self.in_flight.remove(index);
                }
            }
        }
        if self.injected_bug == Some(InjectedBug::SkipWaitForSave) {
            return Ok(());
        }
        if is_confirmed {
            schedule.saved(self.now(), |_| ());
        } else {
            schedule.save_unconfirmed();
        }
        Ok(())
    }
}
