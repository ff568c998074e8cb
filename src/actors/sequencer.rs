//! Gives events their sequences, after their commit. Each step takes in what SQL publishers left in
//! the inbox, then all waiting HTTP publishes behind it, and learns what other workers did.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::{sleep, timeout};

use super::feed::News;
use super::mail::{Asked, Question, Tray};
use super::metrics::Report;
use super::setback::Setback;
use super::supervisor::Changed;
use super::{Kind, System, Trouble, crash};
use crate::model::event::Draft;
use crate::model::history::{History, HistoryChange};
use crate::model::names::Repository;
use crate::store::sequencing::{self, Offer, Placement, Step, Watermark};

/// The longest that a committed event, or another worker's change, goes unnoticed. There is no
/// NOTIFY: it would make the application's commits take turns.
const POLL: Duration = Duration::from_millis(25);
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_millis(200);
/// A step takes no more requests once it has this much. Its bytes are copied twice on their way out.
const MAX_STEP_EVENTS: usize = 5000;
const MAX_STEP_BYTES: usize = 4 << 20;

struct Publish {
    repository: Repository,
    drafts: Vec<Draft>,
}

impl Question for Publish {
    type Answer = Placement;
}

/// Answered once every event that these repositories have in the inbox now has its sequence.
struct Flush(HashSet<Repository>);

impl Question for Flush {
    type Answer = ();
}

impl System {
    /// Returns when the events are on disk. No two of them may share an idempotency key.
    pub async fn publish(&self, repository: Repository, drafts: Vec<Draft>) -> Result<Placement, Trouble> {
        self.sequencer.ask(Publish { repository, drafts }).await
    }

    /// After this, the heads of these feeds are past every event that was committed before it.
    pub async fn flush(&self, repositories: impl IntoIterator<Item = Repository>) -> Result<(), Trouble> {
        self.sequencer.ask(Flush(repositories.into_iter().collect())).await
    }
}

enum Job {
    Publish(Asked<Publish>),
    Flush(Asked<Flush>),
}

pub(super) struct SequencerActor {
    system: Arc<System>,
    jobs: Rc<Tray<Job>>,
}

impl SequencerActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), jobs: Rc::new(Tray::new()) }
    }
}

impl Actor for SequencerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(run(self.system.clone(), self.jobs.clone()).into_actor(self));
    }
}

impl Handler<Asked<Publish>> for SequencerActor {
    type Result = ();

    fn handle(&mut self, publish: Asked<Publish>, _: &mut Context<Self>) {
        self.jobs.put(Job::Publish(publish));
    }
}

impl Handler<Asked<Flush>> for SequencerActor {
    type Result = ();

    fn handle(&mut self, flush: Asked<Flush>, _: &mut Context<Self>) {
        self.jobs.put(Job::Flush(flush));
    }
}

async fn run(system: Arc<System>, jobs: Rc<Tray<Job>>) {
    let pool = &system.pools.sequencer;
    let (mut watermark, mut changed, mut setback) = (Watermark::default(), None, Setback::default());
    loop {
        crash::point(Kind::Sequencer);
        let (publishes, flushes) = take_group(&jobs);
        let offers = Vec::from_iter(
            publishes
                .iter()
                .map(|Asked(publish, _)| Offer { repository: &publish.repository, drafts: &publish.drafts }),
        );
        let (began, known) = (Instant::now(), system.known_installations());
        let mut step = match async { sequencing::step(&mut pool.get().await?, &watermark, &known, &offers).await }.await
        {
            Ok(step) => step,
            Err(error) => {
                setback.step_failed(&system, began, &error, &offers);
                let trouble = Trouble::from(error);
                trouble.log(Kind::Sequencer.as_str());
                let group = publishes.into_iter().map(Job::Publish).chain(flushes.into_iter().map(Job::Flush));
                group.chain(jobs.items().drain(..)).for_each(|job| match job {
                    Job::Publish(Asked(_, reply)) => _ = reply.send(Err(trouble.clone())),
                    Job::Flush(Asked(_, reply)) => _ = reply.send(Err(trouble.clone())),
                });
                sleep(PAUSE_AFTER_TROUBLE).await;
                continue;
            }
        };
        if changed.replace(step.changed) != Some(step.changed) || step.restarted {
            system.supervisor.tell(Changed { everything: step.restarted });
        }
        announce(&system, &mut step);
        watermark = step.watermark;

        for (publish, verdict) in publishes.into_iter().zip(step.verdicts).rev() {
            match verdict {
                Some(verdict) => _ = publish.1.send(Ok(verdict)),
                None => jobs.items().push_front(Job::Publish(publish)),
            }
        }
        for Asked(Flush(mut repositories), reply) in flushes {
            repositories = watermark.waiting().iter().filter_map(|waiting| repositories.take(waiting)).collect();
            match repositories.is_empty() {
                true => _ = reply.send(Ok(())),
                false => jobs.put(Job::Flush(Asked(Flush(repositories), reply))),
            }
        }
        setback.step_succeeded(&system, &watermark, step.published > 0).await;
        while watermark.waiting().is_empty()
            && timeout(POLL, jobs.filled()).await.is_err()
            && matches!(async { sequencing::is_quiet(&mut pool.get().await?, &watermark).await }.await, Ok(true))
        {
            crash::point(Kind::Sequencer);
        }
    }
}

/// What goes into the next step. A request that shares a key with an earlier one waits a step, so
/// that it is judged against what was really stored.
fn take_group(jobs: &Tray<Job>) -> (Vec<Asked<Publish>>, Vec<Asked<Flush>>) {
    let (mut publishes, mut flushes, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
    let (mut events, mut bytes) = (0, 0);
    let mut waiting = jobs.items();
    for job in std::mem::take(&mut *waiting) {
        match job {
            Job::Flush(flush) if !flush.1.is_closed() => flushes.push(flush),
            Job::Publish(publish) if !publish.1.is_closed() => {
                let Publish { repository, drafts } = &publish.0;
                let own_keys =
                    drafts.iter().filter_map(|draft| Some((repository.clone(), draft.idempotency_key.clone()?)));
                if events >= MAX_STEP_EVENTS
                    || bytes >= MAX_STEP_BYTES
                    || own_keys.clone().any(|key| keys.contains(&key))
                {
                    waiting.push_back(Job::Publish(publish));
                    continue;
                }
                keys.extend(own_keys);
                events += drafts.len();
                bytes += drafts.iter().map(|draft| draft.content.weight()).sum::<usize>();
                publishes.push(publish);
            }
            // Its caller has given up.
            _ => {}
        }
    }
    (publishes, flushes)
}

fn announce(system: &System, step: &mut Step) {
    if step.restarted {
        // The FeedActor hears first, so that no actor that is started for the new history gets an old page.
        system.feed.tell(News::Restarted);
    } else if !step.heads.is_empty() {
        let (heads, appended) = (std::mem::take(&mut step.heads), std::mem::take(&mut step.appended));
        system.feed.tell(News::Moved { heads, appended, changed: step.changed });
    }
    if system.history.borrow().as_ref() != Some(&step.history) {
        let History { floor, last_change, held, .. } = step.history;
        let earlier = system.history.send_replace(Some(step.history.clone()));
        if earlier.as_ref().is_some_and(|earlier| !step.history.continues(earlier)) {
            system.pools.reconnect();
        }
        if step.found_change || earlier.is_some_and(|earlier| earlier.floor != floor) {
            let reason = last_change.map(HistoryChange::as_str);
            tracing::warn!(code = "worker.history_changed", reason, sequenceFloor = %floor, held);
        }
    }
    if step.published > 0 {
        system.metrics.tell(Report::Published(step.published));
    }
    for (repository, key) in &step.conflicts {
        tracing::warn!(code = "publish.conflict", %repository, idempotencyKey = key);
    }
}
