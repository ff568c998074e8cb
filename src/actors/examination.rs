//! The sequencer's check of the database's continuity: before its first step, and after each restart of the database.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::messages::{FeedMessage, SupervisorMessage};
use super::system::System;
use crate::model::cluster::continuity::{Continuity, Discontinuity, Witness};
use crate::store;
use crate::store::cluster::continuity::{self, Evidence, Examination};

/// How long the other workers get to vouch for a server that has restarted. Publishes wait meanwhile. A worker that is
/// alive reconnects well within this time, and the only cost of giving up is that sequences jump.
const TIME_TO_VOUCH: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn run(system: &System) -> store::Result<Examination> {
    let identity = system.identity();
    let checkpoint = system.checkpoint();
    let witness = if system.settings.database_url.is_none() {
        Some(Witness::Private)
    } else if system.continuity().is_some() {
        Some(Witness::Running)
    } else if checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_final) {
        Some(Witness::Stopped)
    } else {
        None
    };
    let evidence = Evidence { worker: system.worker, identity, witness, checkpoint };
    let conn = &mut system.pools.sequencer.get().await?;
    let began = Instant::now();
    loop {
        if let Some(found) = continuity::examine(conn, &evidence, began.elapsed() < TIME_TO_VOUCH).await? {
            return Ok(found);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Tells the other actors what was found.
pub(super) fn announce(system: &System, found: Examination) {
    // Both actors must get this before any DeliveryActor that is started after the restart can ask for a page.
    system.supervisor.tell(SupervisorMessage::DatabaseRestarted);
    system.feed.tell(FeedMessage::DatabaseRestarted);

    let Examination { server_start, checkpoint, copy_hold, last_discontinuity, found_discontinuity, is_intact } = found;
    let earlier = system.continuity();
    let floor = checkpoint.floor;
    let saw_jump = earlier.is_some() && system.checkpoint().is_some_and(|seen| seen.floor != floor);
    let base_floor = match &earlier {
        Some(earlier) if is_intact => earlier.base_floor,
        _ => floor,
    };
    let continuity = Continuity { server_start, installation: checkpoint.installation.clone(), base_floor, copy_hold };
    if earlier.is_some_and(|earlier| !continuity.continues(&earlier)) {
        system.pools.reconnect();
    }
    system.set_continuity(continuity, checkpoint);
    if found_discontinuity || saw_jump {
        let reason = last_discontinuity.map(Discontinuity::as_str);
        tracing::warn!(code = "worker.history_changed", reason, sequenceFloor = %floor, held = copy_hold);
    }
}
