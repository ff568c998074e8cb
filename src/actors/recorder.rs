//! Saves and loads cursors for all DeliveryActors, one statement for everyone who is waiting. It
//! never waits to fill a group: the next one gathers while this one is written.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, WrapFuture};

use super::mail::{Asked, Question, Tray};
use super::{Kind, System, crash};
use crate::store::progress::{self, Save, SaveSuccess, StoredProgress};
use crate::store::{self, Conn, Pool, SubscriptionKey};

/// Keeps a statement to some milliseconds.
const MAX_GROUP: usize = 1000;

/// Answered with whether its version was still current.
impl Question for Save {
    type Answer = bool;
}

impl Question for SaveSuccess {
    type Answer = bool;
}

/// Answered with nothing if the subscription has been deleted.
pub struct Load {
    pub key: SubscriptionKey,
    pub known_revision: Option<i64>,
}

impl Question for Load {
    type Answer = Option<Box<StoredProgress>>;
}

enum Job {
    Success(Asked<SaveSuccess>),
    Save(Box<Asked<Save>>),
    Load(Asked<Load>),
}

pub struct RecorderActor {
    system: Arc<System>,
    jobs: Rc<Tray<Job>>,
}

impl RecorderActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), jobs: Rc::new(Tray::new()) }
    }
}

impl Actor for RecorderActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(run(self.system.clone(), self.jobs.clone()).into_actor(self));
    }
}

impl Handler<Asked<SaveSuccess>> for RecorderActor {
    type Result = ();

    fn handle(&mut self, success: Asked<SaveSuccess>, _: &mut Context<Self>) {
        self.jobs.put(Job::Success(success));
    }
}

impl Handler<Asked<Save>> for RecorderActor {
    type Result = ();

    fn handle(&mut self, save: Asked<Save>, _: &mut Context<Self>) {
        self.jobs.put(Job::Save(Box::new(save)));
    }
}

impl Handler<Asked<Load>> for RecorderActor {
    type Result = ();

    fn handle(&mut self, load: Asked<Load>, _: &mut Context<Self>) {
        self.jobs.put(Job::Load(load));
    }
}

async fn run(system: Arc<System>, jobs: Rc<Tray<Job>>) {
    let pool = &system.pools.recorder;
    loop {
        jobs.filled().await;
        crash::point(Kind::Recorder);
        let (mut successes, mut saves, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        for job in std::iter::from_fn(|| jobs.items().pop_front()).take(MAX_GROUP) {
            match job {
                Job::Success(success) => successes.push(success),
                Job::Save(save) => saves.push(*save),
                Job::Load(load) if !load.1.is_closed() => loads.push(load),
                Job::Load(_) => {}
            }
        }
        // Saves first: an actor that replaces a crashed one must see the last save of that one.
        let sealer = system.sealer.as_ref();
        write(pool, successes, |it| it.key, async |conn, all| progress::save_successes(conn, sealer, all).await).await;
        write(pool, saves, |it| it.key, async |conn, all| progress::save(conn, sealer, all).await).await;
        if !loads.is_empty() {
            load(pool, loads).await;
        }
    }
}

async fn write<Q: Question<Answer = bool>>(
    pool: &Pool,
    group: Vec<Asked<Q>>,
    key: fn(&Q) -> SubscriptionKey,
    statement: impl AsyncFnOnce(&mut Conn, &[&Q]) -> store::Result<HashSet<SubscriptionKey>>,
) {
    if group.is_empty() {
        return;
    }
    let all = Vec::from_iter(group.iter().map(|asked| &asked.0));
    let saved = async { statement(&mut pool.get().await?, &all).await }.await;
    for Asked(write, reply) in group {
        _ = reply.send(saved.as_ref().map(|keys| keys.contains(&key(&write))).map_err(|error| error.clone().into()));
    }
}

async fn load(pool: &Pool, group: Vec<Asked<Load>>) {
    let wanted = Vec::from_iter(group.iter().map(|Asked(load, _)| (load.key, load.known_revision)));
    let found = async { progress::load(&mut pool.get().await?, &wanted).await }.await;
    let mut found = found.map(HashMap::<_, _>::from_iter);
    for Asked(load, reply) in group {
        _ = reply.send(match &mut found {
            Ok(found) => found.remove(&load.key).map(|stored| Ok(Box::new(stored?))).transpose(),
            Err(error) => Err(error.clone().into()),
        });
    }
}
