//! Saves and loads progress for all DeliveryActors, one statement for everyone who is waiting. It
//! never waits to fill a group: the next one gathers while this one is written.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};

use super::address::{Reply, start_work};
use super::crash;
use super::kind::ActorKind;
use super::messages::{Load, RecorderMessage};
use super::system::System;
use crate::store::saves::{self, KeyedSave};
use crate::store::{self, Conn, Pool, SubscriptionKey, progress};

/// Keeps a statement to some milliseconds.
const MAX_GROUP: usize = 1000;

pub struct RecorderActor {
    system: Arc<System>,
    waiting: VecDeque<RecorderMessage>,
    is_busy: bool,
}

/// The mailbox has been emptied, or a group has been written.
#[derive(Message)]
#[rtype("()")]
struct ReadyForGroup;

impl RecorderActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), waiting: VecDeque::new(), is_busy: false }
    }
}

impl Actor for RecorderActor {
    type Context = Context<Self>;
}

impl Handler<RecorderMessage> for RecorderActor {
    type Result = ();

    fn handle(&mut self, message: RecorderMessage, ctx: &mut Context<Self>) {
        self.waiting.push_back(message);
        if !std::mem::replace(&mut self.is_busy, true) {
            // A context empties its mailbox before it polls its futures, so the group gets all of that.
            start_work(self, ctx, async { ReadyForGroup });
        }
    }
}

impl Handler<ReadyForGroup> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: ReadyForGroup, ctx: &mut Context<Self>) {
        self.is_busy = !self.waiting.is_empty();
        if !self.is_busy {
            return;
        }
        crash::point(ActorKind::Recorder);
        let (mut successes, mut others, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        for message in self.waiting.drain(..self.waiting.len().min(MAX_GROUP)) {
            match message {
                RecorderMessage::Save(keyed, reply) if keyed.save.is_plain_success => successes.push((keyed, reply)),
                RecorderMessage::Save(keyed, reply) => others.push((keyed, reply)),
                RecorderMessage::Load(load) if !load.reply.is_closed() => loads.push(load),
                RecorderMessage::Load(_) => {}
            }
        }
        let system = self.system.clone();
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
            ReadyForGroup
        });
    }
}

async fn write(
    pool: &Pool,
    group: Vec<(KeyedSave, Reply<bool>)>,
    statement: impl AsyncFnOnce(&mut Conn, &[&KeyedSave]) -> store::Result<HashSet<SubscriptionKey>>,
) {
    let all = Vec::from_iter(group.iter().map(|(save, _)| save));
    let saved = async { statement(&mut pool.get().await?, &all).await }.await;
    for (KeyedSave { key, .. }, reply) in group {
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
