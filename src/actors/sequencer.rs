//! The SequencerActor assigns sequences to events after they are committed. Each step appends the events that SQL
//! publishers left in the inbox, then the waiting HTTP publishes, and also learns what other workers have done.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle};
use tokio::time::sleep;

use super::address::start_work;
use super::error::WorkerError;
use super::kind::ActorKind;
use super::messages::{FeedMessage, Flush, MetricsMessage, Publish, SequencerMessage, SupervisorMessage};
use super::recovery_probe::RecoveryProbe;
use super::system::System;
use super::{crash, examination};
use crate::model::cluster::continuity::ServerStartId;
use crate::model::event::Draft;
use crate::model::names::Repository;
use crate::store::cluster::continuity::Examination;
use crate::store::feed::sequencing::{self, PublishRequest, SequencingStep, Watermark};
use crate::store::{self, StoreError};

/// The longest time that a committed event, or another worker's change, goes unnoticed. Polling is used because NOTIFY
/// would serialize the application's commits.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);
/// A step accepts no more publishes once it has this many events or bytes. The bytes are copied twice on their way to
/// the database.
const MAX_STEP: StepSize = StepSize { events: 5000, bytes: 4 << 20 };
/// One repository may fill at most a quarter of a step, so that other repositories' publishes do not wait behind all of
/// its own.
const MAX_STEP_OF_A_REPOSITORY: StepSize = StepSize { events: MAX_STEP.events / 4, bytes: MAX_STEP.bytes / 4 };

#[derive(Clone, Copy, Default)]
struct StepSize {
    events: usize,
    bytes: usize,
}

impl StepSize {
    fn of(drafts: &[Draft]) -> Self {
        Self { events: drafts.len(), bytes: drafts.iter().map(|draft| draft.content.weight()).sum() }
    }

    fn add(&mut self, more: Self) {
        self.events += more.events;
        self.bytes += more.bytes;
    }

    fn reaches(self, limit: Self) -> bool {
        self.events >= limit.events || self.bytes >= limit.bytes
    }
}

pub(super) struct SequencerActor {
    system: Arc<System>,
    publishes: VecDeque<Publish>,
    flushes: Vec<Flush>,
    /// `None` until the database has been examined, which must come before any step.
    server_start: Option<ServerStartId>,
    watermark: Rc<Watermark>,
    recovery_probe: RecoveryProbe,
    /// The timer for the next poll. It is `None` while the actor is busy.
    poll_timer: Option<SpawnHandle>,
}

/// The result of the actor's own work, of which only one piece runs at a time.
#[derive(Message)]
#[rtype("()")]
enum SequencerWorkDone {
    ReadyForStep,
    Examined {
        began: Instant,
        result: Box<store::Result<Examination>>,
    },
    Stepped {
        began: Instant,
        publishes: Vec<Publish>,
        flushes: Vec<Flush>,
        result: Box<store::Result<Option<SequencingStep>>>,
    },
    Probed(store::Result<()>),
    PollIsDue,
    Polled {
        is_quiet: bool,
    },
}

impl Actor for SequencerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        start_work(self, ctx, async { SequencerWorkDone::ReadyForStep });
    }
}

impl Handler<SequencerMessage> for SequencerActor {
    type Result = ();

    fn handle(&mut self, message: SequencerMessage, ctx: &mut Context<Self>) {
        match message {
            SequencerMessage::Publish(publish) => self.publishes.push_back(publish),
            SequencerMessage::Flush(flush) => self.flushes.push(flush),
        }
        if let Some(wait) = self.poll_timer.take() {
            ctx.cancel_future(wait);
            // An actix context empties its mailbox before it polls its futures, so the step includes every queued
            // request.
            start_work(self, ctx, async { SequencerWorkDone::ReadyForStep });
        }
    }
}

impl Handler<SequencerWorkDone> for SequencerActor {
    type Result = ();

    fn handle(&mut self, done: SequencerWorkDone, ctx: &mut Context<Self>) {
        match done {
            SequencerWorkDone::ReadyForStep | SequencerWorkDone::Polled { is_quiet: false } => self.step(ctx),
            SequencerWorkDone::Examined { began, result } => match *result {
                Ok(found) => self.examined(found, ctx),
                Err(error) => self.step_failed(began, error, Vec::new(), Vec::new(), ctx),
            },
            SequencerWorkDone::Stepped { began, publishes, flushes, result } => match *result {
                Ok(Some(step)) => self.step_succeeded(step, publishes, flushes, ctx),
                Ok(None) => self.step_was_stale(publishes, flushes, ctx),
                Err(error) => self.step_failed(began, error, publishes, flushes, ctx),
            },
            SequencerWorkDone::Probed(result) => {
                self.recovery_probe.ended(&self.system, result);
                self.step_or_wait(ctx);
            }
            SequencerWorkDone::PollIsDue => self.poll(ctx),
            SequencerWorkDone::Polled { is_quiet: true } => self.step_or_wait(ctx),
        }
    }
}

impl SequencerActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self {
            system: system.clone(),
            publishes: VecDeque::new(),
            flushes: Vec::new(),
            server_start: None,
            watermark: Rc::default(),
            recovery_probe: RecoveryProbe::default(),
            poll_timer: None,
        }
    }

    fn step_or_wait(&mut self, ctx: &mut Context<Self>) {
        if !self.publishes.is_empty() || !self.flushes.is_empty() || !self.watermark.waiting().is_empty() {
            return self.step(ctx);
        }
        self.poll_timer = Some(ctx.notify_later(SequencerWorkDone::PollIsDue, POLL_INTERVAL));
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        // A request ended the wait just as the timer fired.
        if self.poll_timer.take().is_none() {
            return;
        }
        crash::point(ActorKind::Sequencer);
        let pool = self.system.pools.sequencer.clone();
        let watermark = self.watermark.clone();
        start_work(self, ctx, async move {
            let answer = async { sequencing::is_quiet(&mut pool.get().await?, &watermark).await };
            SequencerWorkDone::Polled { is_quiet: matches!(answer.await, Ok(true)) }
        });
    }

    fn examine(&mut self, ctx: &mut Context<Self>) {
        let system = self.system.clone();
        let began = Instant::now();
        start_work(self, ctx, async move {
            SequencerWorkDone::Examined { began, result: Box::new(examination::run(&system).await) }
        });
    }

    fn examined(&mut self, found: Examination, ctx: &mut Context<Self>) {
        self.server_start = Some(found.server_start.clone());
        self.watermark = Rc::new(Watermark::first(&found.checkpoint));
        examination::announce(&self.system, found);
        self.step(ctx);
    }

    fn step(&mut self, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Sequencer);
        let Some(server_start) = self.server_start.clone() else { return self.examine(ctx) };
        let system = self.system.clone();
        let watermark = self.watermark.clone();
        let publishes = self.take_publishes();
        let flushes = Vec::from_iter(self.flushes.drain(..).filter(|flush| !flush.reply.is_closed()));
        start_work(self, ctx, async move {
            let requests = Vec::from_iter(
                publishes.iter().map(|it| PublishRequest { repository: &it.repository, drafts: &it.drafts }),
            );
            let began = Instant::now();
            let result = match system.pools.sequencer.get().await {
                Ok(mut conn) => sequencing::step(&mut conn, &server_start, &watermark, &requests).await,
                Err(error) => Err(error),
            };
            SequencerWorkDone::Stepped { began, publishes, flushes, result: Box::new(result) }
        });
    }

    /// Takes the publishes for the next step. A publish that shares an idempotency key with an earlier one waits for a
    /// later step, so that it is compared with what was really stored. A publish whose caller has given up is dropped.
    fn take_publishes(&mut self) -> Vec<Publish> {
        let mut taken = Vec::new();
        let mut taken_keys = HashSet::new();
        let mut step_size = StepSize::default();
        let mut size_by_repository = HashMap::<Repository, StepSize>::new();
        for publish in std::mem::take(&mut self.publishes) {
            if publish.reply.is_closed() {
                continue;
            }
            let Publish { repository, drafts, .. } = &publish;
            let keys = drafts.iter().filter_map(|draft| Some((repository.clone(), draft.idempotency_key.clone()?)));
            let repository_size = size_by_repository.entry(repository.clone()).or_default();
            let is_full = step_size.reaches(MAX_STEP) || repository_size.reaches(MAX_STEP_OF_A_REPOSITORY);
            if is_full || keys.clone().any(|key| taken_keys.contains(&key)) {
                self.publishes.push_back(publish);
                continue;
            }
            taken_keys.extend(keys);
            let size = StepSize::of(drafts);
            step_size.add(size);
            repository_size.add(size);
            taken.push(publish);
        }
        // Repositories that were served in this step go behind those that were not.
        let was_served = |it: &Publish| size_by_repository.get(&it.repository).is_some_and(|size| size.events > 0);
        self.publishes.make_contiguous().sort_by_key(was_served);
        taken
    }

    fn step_was_stale(&mut self, publishes: Vec<Publish>, flushes: Vec<Flush>, ctx: &mut Context<Self>) {
        for publish in publishes.into_iter().rev() {
            self.publishes.push_front(publish);
        }
        self.flushes.extend(flushes);
        self.server_start = None;
        self.examine(ctx);
    }

    fn step_failed(
        &mut self,
        began: Instant,
        error: StoreError,
        publishes: Vec<Publish>,
        flushes: Vec<Flush>,
        ctx: &mut Context<Self>,
    ) {
        self.recovery_probe.step_failed(&self.system, began, &error, &publishes);
        let error = WorkerError::from(error);
        error.log(ActorKind::Sequencer.as_str());
        for publish in publishes.into_iter().chain(self.publishes.drain(..)) {
            _ = publish.reply.send(Err(error.clone()));
        }
        for flush in flushes.into_iter().chain(self.flushes.drain(..)) {
            _ = flush.reply.send(Err(error.clone()));
        }
        start_work(self, ctx, async {
            sleep(PAUSE_AFTER_ERROR).await;
            SequencerWorkDone::ReadyForStep
        });
    }

    fn step_succeeded(
        &mut self,
        mut step: SequencingStep,
        publishes: Vec<Publish>,
        flushes: Vec<Flush>,
        ctx: &mut Context<Self>,
    ) {
        self.announce(&mut step);
        self.watermark = Rc::new(step.watermark);
        for (publish, result) in publishes.into_iter().zip(step.results).rev() {
            match result {
                Some(result) => _ = publish.reply.send(Ok(result)),
                None => self.publishes.push_front(publish),
            }
        }
        for Flush { repositories, reply } in flushes {
            let still_waiting = self.watermark.waiting().iter().filter(|waiting| repositories.contains(waiting));
            let repositories = HashSet::from_iter(still_waiting.cloned());
            if repositories.is_empty() {
                _ = reply.send(Ok(()));
            } else {
                self.flushes.push(Flush { repositories, reply });
            }
        }
        if let Some(probe) = self.recovery_probe.step_succeeded(&self.system, &self.watermark, step.published > 0) {
            start_work(self, ctx, async { SequencerWorkDone::Probed(probe.await) });
        } else {
            self.step_or_wait(ctx);
        }
    }

    /// Tells the other actors what the step found.
    fn announce(&self, step: &mut SequencingStep) {
        let system = &self.system;
        let change_count = step.watermark.change_count;
        if change_count != self.watermark.change_count {
            system.supervisor.tell(SupervisorMessage::Changed);
        }
        if !step.heads.is_empty() {
            let heads = std::mem::take(&mut step.heads);
            let appended = std::mem::take(&mut step.appended);
            system.feed.tell(FeedMessage::HeadsMoved { heads, appended, change_count });
        }
        system.advance_checkpoint(step.watermark.last_move, change_count);
        if step.published > 0 {
            system.metrics.tell(MetricsMessage::Published(step.published));
        }
        for (repository, key) in &step.conflicts {
            tracing::error!(code = "publish.conflict", %repository, idempotencyKey = key);
            system.metrics.tell(MetricsMessage::PublishConflict);
        }
    }
}
