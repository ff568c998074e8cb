//! One subscription's worker, database and receiver, in simulated time. Each step is answered after a random delay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::checker::Checker;
use super::database::Database;
use crate::model::attempt::{Attempt, ErrorCode, Failure, Outcome};
use crate::model::event::{Content, Event};
use crate::model::input::parse;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::page::{NextPage, Page};
use crate::model::progress::LaneId;
use crate::model::retry::Policy;
use crate::model::subscription::{Manager, Subscription};
use crate::model::time::{Moment, Timestamp};
use crate::schedule::lanes::LaneLimits;
use crate::schedule::{
    CommandEvents, ErasureCheck, ErasureFindings, InFlight, LaneRead, Loaded, Permit, Save, Schedule, SendReason, Step,
};

/// A bug that a test introduces on purpose, to show that the checker finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    /// A lane is free again as soon as its request has begun.
    FreeLaneEarly,
    /// A slot is used again before its outcome is stored.
    SkipWaitForSave,
    /// A save leaves the lagging lanes out.
    ForgetLagging,
}

enum Answer {
    Load,
    Save(Arc<Save>),
    /// `Open` and `Lane` hold the events as they were when the read began, so an erasure can happen before they arrive.
    Open(Vec<Sequence>, Vec<Event>),
    Lane(LaneRead, Vec<Event>),
    Command,
    Erased(ErasureCheck, ErasureFindings),
    Attempt {
        number: usize,
        flight: InFlight,
        attempt: Box<Attempt>,
    },
    Reload,
}

/// Returns the status for a request, given its events and the time since the start.
pub type Receiver = Box<dyn FnMut(&[&Event], Duration) -> u16>;

pub struct World {
    pub random: StdRng,
    pub feed: Vec<Event>,
    pub database: Database,
    pub checker: Checker,
    pub receiver: Receiver,
    pub subscription: Arc<Subscription>,
    pub limits: LaneLimits,
    /// The percentage of saves that get no answer. Half of those take effect.
    pub unanswered_saves: u32,
    pub injected_bug: Option<InjectedBug>,
    pub elapsed: Duration,
    start: Moment,
    schedule: Option<Schedule>,
    permit: Permit,
    /// The permit that the worker's shares give, which applies unless the worker is stopping.
    pub share: Permit,
    answers: BTreeMap<(Duration, u64), Answer>,
    feed_read: Option<(Sequence, Duration)>,
    /// The feed before an erasure, as a cache may still hold it, and its `last_erasure` at that time.
    cached: Option<(Vec<Event>, i64)>,
    /// The database as of its last synchronous commit, which is what survives its crash.
    durable: Database,
    /// The events of requests whose outcome has not been stored.
    in_flight: Vec<Arc<[Sequence]>>,
    /// The highest concurrency that has been in force since a worker last started.
    most_slots: usize,
    last_sent_at: Option<Duration>,
}

impl World {
    pub fn new(seed: u64, fields: &str) -> Self {
        let body = format!(r#"{{"repository":"r","url":"https://a.example",{fields}}}"#);
        let made = Subscription::create(parse(&body).unwrap(), Manager::Operator, None, Policy::default());
        Self {
            random: StdRng::seed_from_u64(seed),
            feed: Vec::new(),
            database: Database::default(),
            checker: Checker::default(),
            receiver: Box::new(|_, _| 204),
            subscription: Arc::new(made.unwrap().0),
            limits: LaneLimits::default(),
            unanswered_saves: 0,
            injected_bug: None,
            elapsed: Duration::ZERO,
            start: Moment { steady: Instant::now(), wall: Timestamp(chrono::DateTime::UNIX_EPOCH) },
            schedule: None,
            permit: Permit::Send,
            share: Permit::Send,
            answers: BTreeMap::new(),
            feed_read: None,
            cached: None,
            durable: Database::default(),
            in_flight: Vec::new(),
            most_slots: 0,
            last_sent_at: None,
        }
    }

    fn now(&self) -> Moment {
        self.start + self.elapsed
    }

    /// Appends an event to the feed, now and then after a gap in the sequences. An empty `key` means no key.
    pub fn publish(&mut self, key: &str, action: &str) {
        let gap = if self.random.random_ratio(1, 50) { 1000 } else { 1 };
        let sequence = Sequence(self.feed.last().map_or(0, |last| last.sequence.0) + gap);
        let test = Event::test(self.now().wall);
        let content = Content { key: key.parse().ok(), ..Content::of(action.parse().unwrap()) }.into();
        self.feed.push(Event { sequence, content, ..test });
    }

    /// Applies an operator's change to the database. The worker is told a little later.
    pub fn operator_change(&mut self, change: impl FnOnce(&mut Database, &[Event])) {
        change(&mut self.database, &self.feed);
        self.database.revise();
        self.durable = self.database.clone();
        self.answer_within(30, Answer::Reload);
    }

    pub fn erase(&mut self, is_meant: impl Fn(&Event) -> bool) {
        self.cached = Some((self.feed.clone(), self.database.stored.last_erasure));
        self.feed.iter_mut().filter(|event| is_meant(event)).for_each(Event::erase);
        self.operator_change(|database, feed| {
            database.stored.last_erasure = database.stored.change_count + 1;
            feed.iter().filter(|event| event.is_erased).for_each(|event| _ = database.parked.remove(&event.sequence));
        });
    }

    pub fn edit(&mut self, body: &str) {
        let mut edited = (*self.subscription).clone();
        edited.edit(parse(body).unwrap(), Manager::Operator, Manager::Operator).unwrap();
        let wakes = edited.retry_conditions() != self.subscription.retry_conditions();
        self.checker.has_filtered |= edited.rules.filter.actions.is_some();
        self.subscription = Arc::new(edited);
        self.operator_change(|database, _| {
            if wakes {
                database.end_waits()
            }
        });
    }

    pub fn crash_database(&mut self) {
        let lost = self.feed.iter().filter(|event| self.database.is_done(event) && !self.durable.is_done(event));
        self.checker.may_repeat.extend(lost.map(|event| event.sequence));
        self.database = self.durable.clone();
        self.answer_within(30, Answer::Reload);
    }

    pub fn crash_worker(&mut self) -> anyhow::Result<()> {
        ensure!(self.in_flight.len() <= self.most_slots, "a crash repeats {} requests", self.in_flight.len());
        self.checker.may_repeat.extend(std::mem::take(&mut self.in_flight).concat());
        self.replace_worker();
        Ok(())
    }

    pub fn stop_worker(&mut self) {
        self.permit = Permit::Stop;
    }

    fn replace_worker(&mut self) {
        (self.schedule, self.feed_read, self.permit, self.last_sent_at) = (None, None, Permit::Send, None);
        (self.answers, self.checker.out, self.most_slots) = Default::default();
        self.database.stored.version.epoch += 1;
        self.durable = self.database.clone();
    }

    fn answer_within(&mut self, milliseconds: u64, answer: Answer) {
        let at = self.elapsed + Duration::from_micros(self.random.random_range(1..=milliseconds * 1000));
        self.answers.insert((at, self.random.random()), answer);
    }

    fn of_lane(&self, lane: &LaneId, after: Sequence, through: Sequence) -> impl Iterator<Item = &Event> {
        let order = if lane.event.is_some() { Order::None } else { Order::Key };
        let within = self.feed.iter().filter(move |it| after < it.sequence && it.sequence <= through);
        within.filter(move |it| !it.is_erased && LaneId::of(it, order) == *lane)
    }

    fn loaded(&self) -> Loaded {
        Loaded { stored: self.database.load(), subscription: self.subscription.clone() }
    }

    pub fn run_for(&mut self, time: Duration) -> anyhow::Result<()> {
        let end = self.elapsed + time;
        loop {
            let mut schedule =
                self.schedule.take().unwrap_or_else(|| Schedule::with_limits(self.loaded(), self.limits, self.now()));
            let Some(wake_at) = self.start_steps(&mut schedule)? else {
                ensure!(self.in_flight.is_empty(), "a clean stop leaves outcomes unsaved");
                self.replace_worker();
                continue;
            };
            let head = self.feed.last().map_or(Sequence::ZERO, |last| last.sequence);
            let page_at = self.feed_read.filter(|(after, _)| *after < head).map(|(_, at)| at.max(self.elapsed));
            let answer_at = self.answers.first_key_value().map(|((at, _), _)| *at);
            self.elapsed = [page_at, answer_at].into_iter().flatten().fold(wake_at.min(end), Duration::min);
            if page_at == Some(self.elapsed) {
                self.answer_feed_read(&mut schedule, head);
            } else if answer_at == Some(self.elapsed) {
                let (_, answer) = self.answers.pop_first().unwrap();
                self.answer(&mut schedule, answer)?;
            }
            self.schedule = Some(schedule);
            if self.elapsed == end {
                return Ok(());
            }
        }
    }

    /// Starts steps until the schedule waits. Returns when it wants to be woken, or `None` if it has stopped.
    fn start_steps(&mut self, schedule: &mut Schedule) -> anyhow::Result<Option<Duration>> {
        for _ in 0..10_000 {
            match schedule.next(self.now(), if self.permit == Permit::Send { self.share } else { self.permit }) {
                Step::Load(_) => self.answer_within(3, Answer::Load),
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
                    let named = self.feed.iter().filter(|it| asked.held.contains(&it.sequence));
                    let erased = named.filter(|event| event.is_erased).map(|event| event.sequence).collect();
                    let left = asked
                        .unread_ranges
                        .iter()
                        .map(|it| self.of_lane(&it.lane, it.after, it.through).count() as i64);
                    let findings = ErasureFindings { erased, left: left.collect() };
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

    fn send(&mut self, schedule: &mut Schedule, flight: InFlight, first: &Event, rest: &[Event]) -> anyhow::Result<()> {
        let (events, order) = (Vec::from_iter([first].into_iter().chain(rest)), schedule.lanes.order);
        let rules = &schedule.subscription().rules;
        let slots = if order == Order::Feed { 1 } else { rules.pace.concurrency.unwrap_or(1) };
        self.most_slots = self.most_slots.max(slots as usize);
        self.checker.check_slot(first, order, slots)?;
        if let Some((rate, last)) = rules.pace.rate_limit.zip(self.last_sent_at.replace(self.elapsed)) {
            ensure!(self.elapsed - last + Duration::from_millis(5) >= rate.interval(), "the rate limit is broken");
        }
        let erased = self.feed.iter().find(|event| event.is_erased && flight.sequences.contains(&event.sequence));
        ensure!(
            erased.is_none() || schedule.last_erasure() < self.database.stored.last_erasure,
            "an erased event is sent"
        );
        ensure!(schedule.slots.exclusive <= 1, "two requests of a serial replay are out");
        let is_first_try = self.checker.tried.insert(first.sequence);
        ensure!(!is_first_try || flight.reason != SendReason::Retry, "{} has another event's tries", first.sequence);
        let is_command = matches!(flight.reason, SendReason::Command(_));
        if !is_command {
            ensure!(schedule.suspension.is_none(), "a request begins while the subscription is suspended");
            ensure!(events.iter().all(|event| rules.filter.wants(event)), "an unwanted event is sent");
            self.checker.check_order(&self.feed, &events, order)?;
        }
        let held: usize = schedule.lanes.iter().map(|(_, lane)| lane.queue.len()).sum();
        ensure!(
            held <= self.limits.events + self.limits.lagging + 4 * self.limits.depth,
            "{held} events are in memory"
        );

        let status = (self.receiver)(&events, self.elapsed);
        if status == 204 {
            // A parked event that an operator sends may still be due in its lane, after a replay.
            let is_due_again = |sequence: &&Sequence| is_command && !self.checker.accepted.contains(sequence);
            self.checker.may_repeat.extend(Vec::from_iter(flight.sequences.iter().filter(is_due_again)));
            self.checker.accepted.extend(flight.sequences.iter());
        }
        let attempt = Attempt {
            sequence: first.sequence,
            last_sequence: rules.batch.and(flight.sequences.last().copied()),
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
        self.checker.out.insert(self.checker.requests, first.clone());
        self.in_flight.push(flight.sequences.clone());
        self.answer_within(50, Answer::Attempt { number: self.checker.requests, flight, attempt: attempt.into() });
        Ok(())
    }

    fn answer_feed_read(&mut self, schedule: &mut Schedule, head: Sequence) {
        let Some((after, _)) = self.feed_read.take() else { return };
        // A page that was read for another subscription may begin earlier.
        let next = self.feed.partition_point(|event| event.sequence <= after);
        let (from, to) = (next.saturating_sub(self.random.random_range(0..3)), next + self.random.random_range(1..40));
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

    fn answer(&mut self, schedule: &mut Schedule, answer: Answer) -> anyhow::Result<()> {
        let now = self.now();
        match answer {
            Answer::Reload => schedule.reload(),
            Answer::Load => schedule.loaded(self.loaded(), now),
            Answer::Save(save) => self.answer_save(schedule, Arc::unwrap_or_clone(save))?,
            Answer::Open(asked, events) => schedule.open_read(&asked, events),
            Answer::Erased(asked, findings) => {
                self.cancel(&findings.erased);
                schedule.erased_read(&asked, findings);
            }
            Answer::Lane(read, events) => {
                let through = events.last().map_or(read.through, |last| last.sequence);
                schedule.lane_read(read, events, through);
            }
            Answer::Command => schedule.command_read(self.database.next_command().map(|(command, sequence)| {
                let parked = self.database.parked.range(sequence.unwrap_or_default()..).take(3);
                let events = match sequence {
                    Some(_) => {
                        parked.filter_map(|it| self.feed.iter().find(|event| event.sequence == *it)).cloned().collect()
                    }
                    None => [Event::test(now.wall)].into(),
                };
                Box::new(CommandEvents { command, events })
            })),
            Answer::Attempt { number, flight, attempt } => {
                self.checker.out.remove(&number);
                schedule.attempt_ended(flight, *attempt, now, self.random.random());
                let parked = schedule.storage.unsaved.last().filter(|record| record.parks);
                self.checker.given_up.extend(parked.map(|record| record.attempt.sequence));
            }
        }
        Ok(())
    }

    /// Makes the requests that carry an erased event fail. The receiver may have accepted the rest of such a batch.
    fn cancel(&mut self, erased: &[Sequence]) {
        for answer in self.answers.values_mut() {
            if let Answer::Attempt { flight, attempt, .. } = answer
                && flight.sequences.iter().any(|sequence| erased.contains(sequence))
            {
                attempt.outcome = Failure::new(ErrorCode::Network, "cancelled").into();
                self.checker.may_repeat.extend(flight.sequences.iter());
            }
        }
    }

    /// A save that takes effect confirms every erasure so far.
    fn check_confirmation(&self, save: &Save) -> anyhow::Result<()> {
        let running = self.answers.values().filter_map(|answer| match answer {
            Answer::Attempt { flight, attempt, .. } => Some((flight, &**attempt)),
            _ => None,
        });
        for (flight, attempt) in running.chain(save.new_records().map(|record| (&record.flight, &record.attempt))) {
            let has_erased = self.feed.iter().any(|it| it.is_erased && flight.sequences.contains(&it.sequence));
            ensure!(
                !has_erased || attempt.outcome.response.is_empty(),
                "an erased event is still sent, or its response stored"
            );
        }
        Ok(())
    }

    fn answer_save(&mut self, schedule: &mut Schedule, mut save: Save) -> anyhow::Result<()> {
        if self.injected_bug == Some(InjectedBug::ForgetLagging) {
            save.lagging.clear();
        }
        let is_answered = !self.random.random_ratio(self.unanswered_saves, 100);
        let is_saved = (is_answered || self.random.random()) && self.database.save(&save);
        if is_saved {
            self.feed.iter().filter(|it| it.is_erased).for_each(|it| _ = self.database.parked.remove(&it.sequence));
            self.checker.check_stored(&self.feed, &self.database)?;
            self.database.check_backlog(&self.feed)?;
            self.check_confirmation(&save)?;
            if save.has_effects() {
                self.durable = self.database.clone();
            }
        }
        if is_saved && is_answered {
            for record in &save.records {
                self.in_flight.iter().position(|it| *it == record.flight.sequences).map(|it| self.in_flight.remove(it));
            }
        }
        match is_saved && is_answered {
            _ if self.injected_bug == Some(InjectedBug::SkipWaitForSave) => {}
            true => schedule.saved(self.now(), |_| ()),
            false => schedule.save_unconfirmed(),
        }
        Ok(())
    }
}
