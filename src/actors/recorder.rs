//! Saves and loads progress for all DeliveryActors, one statement for everyone who is waiting. The next group gathers
//! while this one is written.
//!
//! Where the database is further away than the receivers, that would split the subscriptions into two groups, each of
//! which waits out the other's statement. So there the next group also waits for those who will be right back.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle};

use super::address::start_work;
use super::crash;
use super::kind::ActorKind;
use super::messages::{Load, RecorderMessage, SaveRequest};
use super::system::System;
use crate::store::saves::{self, KeyedSave};
use crate::store::{self, Conn, Pool, SubscriptionKey, progress};

/// Keeps a statement to some milliseconds.
const MAX_GROUP: usize = 1000;
/// With a nearer database, a wait would cost more than it saves.
const FAR: Duration = Duration::from_micros(400);
const LONGEST_WAIT: Duration = Duration::from_millis(10);

pub struct RecorderActor {
    system: Arc<System>,
    waiting: VecDeque<RecorderMessage>,
    is_busy: bool,
    /// About the shortest time that a group has lately taken.
    round_trip: Option<Duration>,
    /// Those whom the next group waits for, and the end of that wait.
    expected: HashSet<SubscriptionKey>,
    wait: Option<SpawnHandle>,
}

/// The mailbox has been emptied.
#[derive(Message)]
#[rtype("()")]
struct ReadyForGroup;

#[derive(Message)]
#[rtype("()")]
struct WaitIsOver;

/// It comes before the actors have heard their answers.
#[derive(Message)]
#[rtype("()")]
struct Written(Duration);

impl RecorderActor {
    pub fn new(system: &Arc<System>) -> Self {
        let (waiting, expected) = Default::default();
        Self { system: system.clone(), waiting, is_busy: false, round_trip: None, expected, wait: None }
    }

    fn is_right_back(&self, request: &SaveRequest) -> bool {
        request
            .next_in
            .zip(self.round_trip)
            .is_some_and(|(next_in, round_trip)| round_trip >= FAR && next_in < round_trip)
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
            // A context empties its mailbox before it polls its futures, so the group gets all of that.
            start_work(self, ctx, async { ReadyForGroup });
        }
    }
}

impl Handler<Written> for RecorderActor {
    type Result = ();

    fn handle(&mut self, Written(took): Written, ctx: &mut Context<Self>) {
        let round_trip = *self.round_trip.insert(self.round_trip.map_or(took, |known| took.min(known + known / 64)));
        match self.expected.is_empty() {
            true => self.handle(ReadyForGroup, ctx),
            false => self.wait = Some(ctx.notify_later(WaitIsOver, round_trip.min(LONGEST_WAIT))),
        }
    }
}

impl Handler<WaitIsOver> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: WaitIsOver, ctx: &mut Context<Self>) {
        // The last of the expected may have ended the wait, just as its time was up.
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
        // After a second statement, some would be back before the wait has begun.
        if others.is_empty() && loads.is_empty() && self.waiting.is_empty() {
            self.expected = successes.iter().filter(|it| self.is_right_back(it)).map(|it| it.keyed.key).collect();
        }
        // A group of loads that nobody waits for any more runs no statement, and says nothing of the round trip.
        if successes.is_empty() && others.is_empty() && loads.is_empty() {
            return self.handle(ReadyForGroup, ctx);
        }
        let (system, began) = (self.system.clone(), Instant::now());
        start_work(self, ctx, async move {
            // Saves first: an actor that replaces a crashed one must see the last save of that one.
            let (pool, sealer) = (&system.pools.recorder, system.sealer.as_ref());
            // Each is boxed, or the largest would be copied for every group.
            if !successes.is_empty() {
                Box::pin(write(pool, successes, async |conn, all| saves::save_successes(conn, sealer, all).await))
                    .await;
            }
            if !others.is_empty() {
                Box::pin(write(pool, others, async |conn, all| saves::save(conn, sealer, all).await)).await;
            }
            if !loads.is_empty() {
                Box::pin(load(pool, loads)).await;
            }
            Written(began.elapsed())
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

async fn load(pool: &Pool, group: Vec<Load>) {
    let wanted = Vec::from_iter(group.iter().map(|load| (load.key, load.known)));
    let found = async { progress::load(&mut pool.get().await?, &wanted).await }.await;
    let mut found = found.map(HashMap::<_, _>::from_iter);
    for Load { key, reply, .. } in group {
        _ = reply.send(match &mut found {
            Ok(found) => found.remove(&key).map(|stored| Ok(Box::new(stored?))).transpose(),
            Err(error) => Err(error.clone().into()),
        });
    }
}
