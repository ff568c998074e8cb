//! The saves and loads that are written together: at most three statements, however many subscriptions take part.

use std::collections::{HashMap, HashSet};

use crate::actors::error::WorkerError;
use crate::actors::kind::ActorKind;
use crate::actors::messages::{Load, RecorderMessage, SaveRequest, SaveResult};
use crate::actors::system::System;
use crate::store::cluster::leases;
use crate::store::delivery::progress;
use crate::store::delivery::saves::{self, KeyedSave};
use crate::store::{self, Conn, Pool, SubscriptionKey};

#[derive(Default)]
pub struct Group {
    plain_successes: Vec<SaveRequest>,
    other_saves: Vec<SaveRequest>,
    loads: Vec<Load>,
}

impl Group {
    pub fn add(&mut self, message: RecorderMessage) {
        match message {
            RecorderMessage::Save(request) if request.keyed.save.is_plain_success => self.plain_successes.push(request),
            RecorderMessage::Save(request) => self.other_saves.push(request),
            RecorderMessage::Load(load) if load.reply.is_closed() => {}
            RecorderMessage::Load(load) => self.loads.push(load),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.plain_successes.is_empty() && self.other_saves.is_empty() && self.loads.is_empty()
    }

    /// Returns the group's requests, if all of them are plain successes.
    pub fn only_plain_successes(&self) -> Option<&[SaveRequest]> {
        (self.other_saves.is_empty() && self.loads.is_empty()).then_some(&self.plain_successes)
    }

    /// Replies to every request. Saves go first, because an actor that replaces a crashed one must load that actor's
    /// last save.
    pub async fn run(self, system: &System) {
        let pool = &system.pools.recorder;
        let sealer = system.sealer.as_ref();
        // Each future is boxed, or the size of the largest would be copied for every group.
        if !self.plain_successes.is_empty() {
            let statement = async |conn: &mut Conn, all: &[&KeyedSave]| saves::save_successes(conn, sealer, all).await;
            Box::pin(write(pool, self.plain_successes, statement)).await;
        }
        if !self.other_saves.is_empty() {
            let statement = async |conn: &mut Conn, all: &[&KeyedSave]| saves::save(conn, sealer, all).await;
            Box::pin(write(pool, self.other_saves, statement)).await;
        }
        if !self.loads.is_empty() {
            Box::pin(load(system, self.loads)).await;
        }
    }
}

async fn write(
    pool: &Pool,
    requests: Vec<SaveRequest>,
    statement: impl AsyncFnOnce(&mut Conn, &[&KeyedSave]) -> store::Result<HashSet<SubscriptionKey>>,
) {
    let all = Vec::from_iter(requests.iter().map(|request| &request.keyed));
    let saved = async { statement(&mut pool.get().await?, &all).await }.await;
    for SaveRequest { keyed, reply, .. } in requests {
        _ = reply.send(match &saved {
            Ok(keys) => Ok(SaveResult { is_saved: keys.contains(&keyed.key), transaction_time: None }),
            Err(error) => Err(error.clone().into()),
        });
    }
}

/// Loads only from a database that the sequencer has examined. After a failover, an actor would otherwise go back to
/// the surviving cursor just before the worker rejoins, and its successor would repeat those requests once more.
async fn load(system: &System, loads: Vec<Load>) {
    let wanted = Vec::from_iter(loads.iter().map(|load| (load.key, load.known)));
    let found = async {
        let continuity = system.continuity().ok_or(WorkerError::Restarting(ActorKind::Sequencer))?;
        let conn = &mut system.pools.recorder.get().await?;
        let found = progress::load(conn, &wanted).await?;
        leases::require_server_start(conn, &continuity.server_start).await?;
        Ok::<_, WorkerError>(found)
    };
    let mut found = found.await.map(HashMap::<_, _>::from_iter);
    for Load { key, reply, .. } in loads {
        _ = reply.send(match &mut found {
            Ok(found) => found.remove(&key).map(|stored| Ok(Box::new(stored?))).transpose(),
            Err(error) => Err(error.clone()),
        });
    }
}
