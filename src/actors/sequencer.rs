//! Gives events their sequences, after their commit. Each step takes in what SQL publishers left in
//! the inbox, then all waiting HTTP publishes behind it, and learns what other workers did.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle};
use tokio::time::sleep;

use super::address::start_work;
use super::crash;
use super::kind::ActorKind;
use super::messages::{FeedMessage, Flush, MetricsMessage, Publish, SequencerMessage, SupervisorMessage};
use super::rehearsal::Rehearsals;
use super::system::System;
use super::trouble::Trouble;
use crate::model::history::{History, HistoryChange};
use crate::store::sequencing::{self, Offer, Step, Watermark};
use crate::store::{self, StoreError};

/// The longest that a committed event, or another worker's change, goes unnoticed. There is no
/// NOTIFY: it would make the application's commits take turns.
const POLL: Duration = Duration::from_millis(25);
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_millis(200);
/// A step takes no more requests once it has this much. Its bytes are copied twice on their way out.
const MAX_STEP_EVENTS: usize = 5000;
const MAX_STEP_BYTES: usize = 4 << 20;
/// One repository fills only this part of a step, so that the others' requests need not wait behind all of its own.
const REPOSITORY_PART: usize = 4;

pub(super) struct SequencerActor {
    system: Arc<System>,
    publishes: VecDeque<Publish>,
    flushes: Vec<Flush>,
    watermark: Rc<Watermark>,
    change_count: Option<i64>,
    rehearsals: Rehearsals,
    /// The wait for the next poll. It is `None` while the actor is busy.
    idle: Option<SpawnHandle>,
}

/// What the actor tells itself. It has one piece of work under way at a time.
#[derive(Message)]
#[rtype("()")]
enum Done {
    ReadyForStep,
    Stepped { began: Instant, publishes: Vec<Publish>, flushes: Vec<Flush>, result: Box<store::Result<Step>> },
    Rehearsed(store::Result<()>),
    PollIsDue,
    Polled { is_quiet: bool },
}

impl Actor for SequencerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        start_work(self, ctx, async { Done::ReadyForStep });
    }
}

impl Handler<SequencerMessage> for SequencerActor {
    type Result = ();

    fn handle(&mut self, message: SequencerMessage, ctx: &mut Context<Self>) {
        match message {
            SequencerMessage::Publish(publish) => self.publishes.push_back(publish),
            SequencerMessage::Flush(flush) => self.flushes.push(flush),
        }
        if let Some(wait) = self.idle.take() {
            ctx.cancel_future(wait);
            // A context empties its mailbox before it polls its futures, so the step gets all of that.
            start_work(self, ctx, async { Done::ReadyForStep });
        }
    }
}

impl Handler<Done> for SequencerActor {
    type Result = ();

    fn handle(&mut self, done: Done, ctx: &mut Context<Self>) {
        match done {
            Done::ReadyForStep | Done::Polled { is_quiet: false } => self.step(ctx),
            Done::Stepped { began, publishes, flushes, result } => match *result {
                Ok(step) => self.step_succeeded(step, publishes, flushes, ctx),
                Err(error) => self.step_failed(began, error, publishes, flushes, ctx),
            },
            Done::Rehearsed(result) => {
                self.rehearsals.ended(&self.system, result);
                self.go_on(ctx);
            }
            Done::PollIsDue => self.poll(ctx),
            Done::Polled { is_quiet: true } => self.go_on(ctx),
        }
    }
}

impl SequencerActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self {
            system: system.clone(),
            publishes: VecDeque::new(),
            flushes: Vec::new(),
            watermark: Rc::default(),
            change_count: None,
            rehearsals: Rehearsals::default(),
            idle: None,
        }
    }

    fn go_on(&mut self, ctx: &mut Context<Self>) {
        if !self.publishes.is_empty() || !self.flushes.is_empty() || !self.watermark.waiting().is_empty() {
            return self.step(ctx);
        }
        self.idle = Some(ctx.notify_later(Done::PollIsDue, POLL));
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        // A request has ended this wait, just as its time was up.
        if self.idle.take().is_none() {
            return;
        }
        crash::point(ActorKind::Sequencer);
        let (pool, watermark) = (self.system.pools.sequencer.clone(), self.watermark.clone());
        start_work(self, ctx, async move {
            let answer = async { sequencing::is_quiet(&mut pool.get().await?, &watermark).await };
            Done::Polled { is_quiet: matches!(answer.await, Ok(true)) }
        });
    }

    fn step(&mut self, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Sequencer);
        let (system, watermark, publishes) = (self.system.clone(), self.watermark.clone(), self.take_publishes());
        let flushes = Vec::from_iter(self.flushes.drain(..).filter(|flush| !flush.reply.is_closed()));
        start_work(self, ctx, async move {
            let offers =
                Vec::from_iter(publishes.iter().map(|it| Offer { repository: &it.repository, drafts: &it.drafts }));
            let (began, known, pool) = (Instant::now(), system.known_installations(), &system.pools.sequencer);
            let result = async { sequencing::step(&mut pool.get().await?, &watermark, &known, &offers).await }.await;
            Done::Stepped { began, publishes, flushes, result: Box::new(result) }
        });
    }

    /// The requests for the next step. One that shares an idempotency key with an earlier one waits a step,
    /// so that it is judged against what was really stored. One whose caller has given up is dropped.
    fn take_publishes(&mut self) -> Vec<Publish> {
        let (mut taken, mut keys, mut events, mut bytes) = (Vec::new(), HashSet::new(), 0, 0);
        let mut of_repositories = HashMap::<_, (usize, usize)>::new();
        for publish in std::mem::take(&mut self.publishes).into_iter().filter(|publish| !publish.reply.is_closed()) {
            let Publish { repository, drafts, .. } = &publish;
            let own_keys = drafts.iter().filter_map(|draft| Some((repository.clone(), draft.idempotency_key.clone()?)));
            let (its_events, its_bytes) = of_repositories.entry(repository.clone()).or_default();
            let is_full = events.max(*its_events * REPOSITORY_PART) >= MAX_STEP_EVENTS
                || bytes.max(*its_bytes * REPOSITORY_PART) >= MAX_STEP_BYTES;
            if is_full || own_keys.clone().any(|key| keys.contains(&key)) {
                self.publishes.push_back(publish);
                continue;
            }
            keys.extend(own_keys);
            let weight = drafts.iter().map(|draft| draft.content.weight()).sum::<usize>();
            (events, bytes) = (events + drafts.len(), bytes + weight);
            (*its_events, *its_bytes) = (*its_events + drafts.len(), *its_bytes + weight);
            taken.push(publish);
        }
        // Those who had a turn go behind those who had none.
        self.publishes
            .make_contiguous()
            .sort_by_key(|it| of_repositories.get(&it.repository).is_some_and(|(events, _)| *events > 0));
        taken
    }

    fn step_failed(
        &mut self,
        began: Instant,
        error: StoreError,
        publishes: Vec<Publish>,
        flushes: Vec<Flush>,
        ctx: &mut Context<Self>,
    ) {
        self.rehearsals.step_failed(&self.system, began, &error, &publishes);
        let trouble = Trouble::from(error);
        trouble.log(ActorKind::Sequencer.as_str());
        publishes.into_iter().chain(self.publishes.drain(..)).for_each(|it| _ = it.reply.send(Err(trouble.clone())));
        flushes.into_iter().chain(self.flushes.drain(..)).for_each(|it| _ = it.reply.send(Err(trouble.clone())));
        start_work(self, ctx, async {
            sleep(PAUSE_AFTER_TROUBLE).await;
            Done::ReadyForStep
        });
    }

    fn step_succeeded(
        &mut self,
        mut step: Step,
        publishes: Vec<Publish>,
        flushes: Vec<Flush>,
        ctx: &mut Context<Self>,
    ) {
        self.announce(&mut step);
        self.watermark = Rc::new(step.watermark);
        for (publish, placement) in publishes.into_iter().zip(step.placements).rev() {
            match placement {
                Some(placement) => _ = publish.reply.send(Ok(placement)),
                None => self.publishes.push_front(publish),
            }
        }
        for Flush { mut repositories, reply } in flushes {
            repositories = self.watermark.waiting().iter().filter_map(|waiting| repositories.take(waiting)).collect();
            match repositories.is_empty() {
                true => _ = reply.send(Ok(())),
                false => self.flushes.push(Flush { repositories, reply }),
            }
        }
        match self.rehearsals.step_succeeded(&self.system, &self.watermark, step.published > 0) {
            Some(rehearsal) => _ = start_work(self, ctx, async { Done::Rehearsed(rehearsal.await) }),
            None => self.go_on(ctx),
        }
    }

    /// Tells the other actors what the step found.
    fn announce(&mut self, step: &mut Step) {
        let (system, change_count) = (&self.system, step.change_count);
        let has_changed = self.change_count.replace(change_count) != Some(change_count);
        if step.restarted {
            // Both hear of it before any actor that is started for the new history can ask for a page.
            system.supervisor.tell(SupervisorMessage::DatabaseRestarted);
            system.feed.tell(FeedMessage::DatabaseRestarted);
        } else {
            has_changed.then(|| system.supervisor.tell(SupervisorMessage::Changed));
            if !step.heads.is_empty() {
                let (heads, appended) = (std::mem::take(&mut step.heads), std::mem::take(&mut step.appended));
                system.feed.tell(FeedMessage::HeadsMoved { heads, appended, change_count });
            }
        }
        let earlier = system.replace_history(step.history.clone());
        if earlier.as_ref().is_some_and(|earlier| !step.history.continues(earlier)) {
            system.pools.reconnect();
        }
        let History { floor, last_change, held, .. } = step.history;
        if step.found_change || earlier.is_some_and(|earlier| earlier.floor != floor) {
            let reason = last_change.map(HistoryChange::as_str);
            tracing::warn!(code = "worker.history_changed", reason, sequenceFloor = %floor, held);
        }
        if step.published > 0 {
            system.metrics.tell(MetricsMessage::Published(step.published));
        }
        for (repository, key) in &step.conflicts {
            tracing::warn!(code = "publish.conflict", %repository, idempotencyKey = key);
        }
    }
}
