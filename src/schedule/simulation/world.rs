//! One subscription's feed, database and receiver in simulated time, and what can happen to them and to its worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::actor::Answer;
use super::checker::Checker;
use super::database::Database;
use crate::model::event::{Content, Event};
use crate::model::input::parse;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::retry::Policy;
use crate::model::subscription::{Manager, Subscription};
use crate::model::time::{Moment, Timestamp};
use crate::schedule::lanes::LaneLimits;
use crate::schedule::{OperatorChange, Permit, Schedule};

/// A bug that a test introduces on purpose, to show that the checker finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    /// A lane is free again as soon as its request has begun.
    FreeLaneEarly,
    /// A slot is used again before its outcome is stored.
    SkipWaitForSave,
    /// A save leaves the lagging lanes out.
    ForgetLagging,
    /// A load leaves out that the subscription was paused.
    ForgetPause,
    /// A load leaves out that an event was skipped.
    ForgetSkip,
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
    pub start: Moment,
    schedule: Option<Schedule>,
    pub permit: Permit,
    /// The permit that the worker's shares give, which applies unless the worker is stopping.
    pub share: Permit,
    pub answers: BTreeMap<(Duration, u64), Answer>,
    pub feed_read: Option<(Sequence, Duration)>,
    /// The feed before an erasure, as a cache may still hold it, and its `last_erasure` at that time.
    pub cached: Option<(Vec<Event>, i64)>,
    /// The database as of its last synchronous commit, which is what survives its crash.
    pub durable: Database,
    /// The events of requests whose outcome has not been stored.
    pub in_flight: Vec<Arc<[Sequence]>>,
    /// The highest concurrency that has been in force since a worker last started.
    pub most_slots: usize,
    pub last_sent_at: Option<Duration>,
    pub handed_over_at: Option<Timestamp>,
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
            handed_over_at: None,
        }
    }

    pub fn now(&self) -> Moment {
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
        self.database.stored.change_count += 1;
        change(&mut self.database, &self.feed);
        self.durable = self.database.clone();
        self.answer_within(30, Answer::Reload);
    }

    /// Skips a stuck event, if there is one.
    pub fn skip(&mut self) {
        let stored = &self.database.stored;
        let moves_cursor = stored.position.order == Order::Feed;
        let has_lost_saves = self.schedule.as_ref().is_some_and(|it| it.storage.version.writes > stored.version.writes);
        let mut skipped = None;
        let filter = self.subscription.rules.filter.clone();
        self.operator_change(|database, feed| skipped = database.skip(feed, &filter));
        let Some(skipped) = skipped else { return };
        self.checker.given_up.insert(skipped);
        if moves_cursor && has_lost_saves {
            // The owner takes the stored state, and so cannot repair what a crash of the database has just lost.
            self.checker.may_repeat.extend(self.feed.iter().map(|event| event.sequence).filter(|it| *it > skipped));
        }
    }

    pub fn erase(&mut self, is_meant: impl Fn(&Event) -> bool) {
        self.cached = Some((self.feed.clone(), self.database.stored.last_erasure));
        for event in self.feed.iter_mut().filter(|event| is_meant(event)) {
            event.erase();
        }
        self.operator_change(|database, feed| {
            database.stored.last_erasure = database.stored.change_count;
            database.unpark_erased(feed);
            database.announce(OperatorChange::Erased);
        });
    }

    pub fn edit(&mut self, body: &str) {
        let mut edited = (*self.subscription).clone();
        edited.edit(parse(body).unwrap(), Manager::Operator, Manager::Operator).unwrap();
        let ends_waits = edited.retry_conditions() != self.subscription.retry_conditions();
        if edited.rules.filter.actions.is_some() {
            self.checker.has_filtered = true;
        }
        self.subscription = Arc::new(edited);
        self.operator_change(|database, _| {
            if ends_waits {
                database.retry_now();
            }
            database.announce(OperatorChange::Edited);
        });
    }

    pub fn hand_over(&mut self) {
        self.handed_over_at = Some(self.now().wall);
        self.operator_change(|database, _| database.announce(OperatorChange::HandedOver));
    }

    pub fn crash_database(&mut self) {
        let lost = self.feed.iter().filter(|event| self.database.is_done(event) && !self.durable.is_done(event));
        self.checker.may_repeat.extend(lost.map(|event| event.sequence));
        self.database = self.durable.clone();
        self.checker.database_crashes += 1;
        self.answers.retain(|_, answer| !matches!(answer, Answer::LateSave(_)));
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
        self.schedule = None;
        self.feed_read = None;
        self.permit = Permit::Send;
        self.last_sent_at = None;
        self.most_slots = 0;
        self.answers.clear();
        self.checker.out.clear();
        self.checker.recorded.clear();
        self.database.stored.version.epoch += 1;
        self.durable = self.database.clone();
    }

    pub fn answer_within(&mut self, milliseconds: u64, answer: Answer) {
        let at = self.elapsed + Duration::from_micros(self.random.random_range(1..=milliseconds * 1000));
        self.answers.insert((at, self.random.random()), answer);
    }

    pub fn run_for(&mut self, time: Duration) -> anyhow::Result<()> {
        let end = self.elapsed + time;
        loop {
            let mut schedule = self
                .schedule
                .take()
                .unwrap_or_else(|| Schedule::with_limits(self.loaded(None), self.limits, self.now()));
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
}
