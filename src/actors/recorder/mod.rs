//! The RecorderActor saves and loads progress for all DeliveryActors, with one statement for a whole group of requests.
//! The next group collects while the current one is written.
//!
//! If the database responds more slowly than the receivers, the subscriptions would split into two groups, each waiting
//! for the other's statement. In that case the next group therefore also waits for the subscriptions that are about to
//! save again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle};

use super::address::start_work;
use super::crash;
use super::error::WorkerError;
use super::kind::ActorKind;
use super::messages::{Load, RecorderMessage, SaveRequest};
use super::system::System;
use crate::store::cluster::leases;
use crate::store::delivery::progress;
use crate::store::delivery::saves::{self, KeyedSave};
use crate::store::{self, Conn, Pool, SubscriptionKey};

/// This limit keeps a statement to a few milliseconds.
const MAX_GROUP: usize = 1000;
/// The database round trip from which a group waits for subscriptions. Below it, waiting costs more than it saves.
const SLOW_ROUND_TRIP: Duration = Duration::from_micros(400);
const MAX_WAIT: Duration = Duration::from_millis(10);

pub struct RecorderActor {
    system: Arc<System>,
    waiting: VecDeque<RecorderMessage>,
    is_busy: bool,
    /// An estimate of the database round trip: roughly the shortest time that a recent group took.
    round_trip: Option<Duration>,
    /// The subscriptions that the next group waits for.
    expected: HashSet<SubscriptionKey>,
    /// The timer that ends that wait.
    wait: Option<SpawnHandle>,
}

/// Starts the next group. It arrives after the mailbox has been emptied.
#[derive(Message)]
#[rtype("()")]
struct ReadyForGroup;

#[derive(Message)]
#[rtype("()")]
struct WaitIsOver;

/// A group has been written, which took this long. This arrives before the DeliveryActors handle their replies.
#[derive(Message)]
#[rtype("()")]
struct GroupSaved(Duration);

impl RecorderActor {
    pub fn new(system: &Arc<System>) -> Self {
        let (waiting, expected) = Default::default();
        Self { system: system.clone(), waiting, is_busy: false, round_trip: None, expected, wait: None }
    }

    fn will_save_again_soon(&self, request: &SaveRequest) -> bool {
        request
            .next_in
            .zip(self.round_trip)
            .is_some_and(|(next_in, round_trip)| round_trip >= SLOW_ROUND_TRIP && next_in < round_trip)
    }
}

impl Actor for RecorderActor {
    type Context = Context<Self>;
}

impl Handler<RecorderMessage> for RecorderActor {
    type Result = ();

    fn handle(&mut self, message: RecorderMessage, ctx: &mut Context<Self>) {
        let (RecorderMessage::Save(SaveRequest { keyed: KeyedSave { key, .. }, .. })
        | RecorderMessage::Load(Load { key, .. })) = message;
        self.waiting.push_back(message);
        self.expected.remove(&key);
        if let Some(wait) = self.wait.take_if(|_| self.expected.is_empty()) {
            ctx.cancel_future(wait);
            self.is_busy = false;
        }
        if !std::mem::replace(&mut self.is_busy, true) {
            // An actix context empties its mailbox before it polls its futures, so the group includes every queued
            // request.
            start_work(self, ctx, async { ReadyForGroup });
        }
    }
}

impl Handler<GroupSaved> for RecorderActor {
    type Result = ();

    fn handle(&mut self, GroupSaved(took): GroupSaved, ctx: &mut Context<Self>) {
        let round_trip = *self.round_trip.insert(self.round_trip.map_or(took, |known| took.min(known + known / 64)));
        match self.expected.is_empty() {
            true => self.handle(ReadyForGroup, ctx),
            false => self.wait = Some(ctx.notify_later(WaitIsOver, round_trip.min(MAX_WAIT))),
        }
    }
}

impl Handler<WaitIsOver> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: WaitIsOver, ctx: &mut Context<Self>) {
        // The last expected request may have ended the wait just as the timer fired.
        if self.wait.take().is_some() {
            self.handle(ReadyForGroup, ctx);
        }
    }
}

impl Handler<ReadyForGroup> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: ReadyForGroup, ctx: &mut Context<Self>) {
        self.expected.clear();
        self.is_busy = !self.waiting.is_empty();
        if !self.is_busy {
            return;
        }
        crash::point(ActorKind::Recorder);
        let (mut successes, mut others, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        for message in self.waiting.drain(..self.waiting.len().min(MAX_GROUP)) {
            match message {
                RecorderMessage::Save(request) if request.keyed.save.is_plain_success => successes.push(request),
                RecorderMessage::Save(request) => others.push(request),
                RecorderMessage::Load(load) if !load.reply.is_closed() => loads.push(load),
                RecorderMessage::Load(_) => {}
            }
        }
        // Wait only after a group of one statement. With more, some subscriptions would save again before the wait
        // began.
        if others.is_empty() && loads.is_empty() && self.waiting.is_empty() {
            self.expected =
                successes.iter().filter(|it| self.will_save_again_soon(it)).map(|it| it.keyed.key).collect();
        }
        // A group of only abandoned loads runs no statement, so it must not affect the round trip estimate.
        if successes.is_empty() && others.is_empty() && loads.is_empty() {
            return self.handle(ReadyForGroup, ctx);
        }
        let (system, began) = (self.system.clone(), Instant::now());
        start_work(self, ctx, async move {
            // Saves go first, because an actor that replaces a crashed one must load that actor's last save.
            let (pool, sealer) = (&system.pools.recorder, system.sealer.as_ref());
            // Each future is boxed, or the size of the largest would be copied for every group.
            if !successes.is_empty() {
                Box::pin(write(pool, successes, async |conn, all| saves::save_successes(conn, sealer, all).await))
                    .await;
            }
            if !others.is_empty() {
                Box::pin(write(pool, others, async |conn, all| saves::save(conn, sealer, all).await)).await;
            }
            if !loads.is_empty() {
                Box::pin(load(&system, loads)).await;
            }
            GroupSaved(began.elapsed())
        });
    }
}

async fn write(
    pool: &Pool,
    group: Vec<SaveRequest>,
    statement: impl AsyncFnOnce(&mut Conn, &[&KeyedSave]) -> store::Result<HashSet<SubscriptionKey>>,
) {
    let all = Vec::from_iter(group.iter().map(|request| &request.keyed));
    let saved = async { statement(&mut pool.get().await?, &all).await }.await;
    for SaveRequest { keyed: KeyedSave { key, .. }, reply, .. } in group {
        _ = reply.send(saved.as_ref().map(|keys| keys.contains(&key)).map_err(|error| error.clone().into()));
    }
}

/// Loads only from a database that the sequencer has examined. After a failover, an actor would otherwise go back to
/// the surviving cursor just before the worker rejoins, and its successor would repeat those requests once more.
async fn load(system: &System, group: Vec<Load>) {
    let wanted = Vec::from_iter(group.iter().map(|load| (load.key, load.known)));
    let found = async {
        let continuity = system.continuity().ok_or(WorkerError::Restarting(ActorKind::Sequencer))?;
        let conn = &mut system.pools.recorder.get().await?;
        let found = progress::load(conn, &wanted).await?;
        leases::require_server_start(conn, &continuity.server_start).await?;
        Ok::<_, WorkerError>(found)
    };
    let mut found = found.await.map(HashMap::<_, _>::from_iter);
    for Load { key, reply, .. } in group {
        _ = reply.send(match &mut found {
            Ok(found) => found.remove(&key).map(|stored| Ok(Box::new(stored?))).transpose(),
            Err(error) => Err(error.clone()),
        });
    }
}
