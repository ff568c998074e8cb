//! Renews the worker's leases, and watches the other workers' heartbeats. It has a thread of its own, so that no
//! amount of work on the actors' thread can cost the leases.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::state::SupervisorState;
use crate::actors::error::WorkerError;
use crate::actors::health::Problem;
use crate::actors::messages::SupervisorMessage;
use crate::actors::system::System;
use crate::clock;
use crate::model::cluster::silence::SilenceWatch;
use crate::store::StoreError;
use crate::store::cluster::leases::{self, Heartbeat, Roll};

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// If the actors' thread has not read this many renewals, it is stuck. The heartbeats then stop, and other workers take
/// over.
const MAX_UNREAD_RENEWALS: usize = 10;

/// Returns when the leases have been taken from this worker.
pub async fn run(state: &SupervisorState) {
    let system = state.system().clone();
    let (renewals, mut heard) = mpsc::channel(MAX_UNREAD_RENEWALS);
    state.heartbeat_thread.spawn_fn(move || {
        actix_rt::spawn(async move {
            tokio::select! {
                () = beat(&system, &renewals) => {}
                () = renewals.closed() => {}
            }
        });
    });
    while let Some(sent_at) = heard.recv().await {
        state.delivery.lease.renew(sent_at);
    }
}

/// Sends heartbeats until the leases are lost. `renewals` receives the start time of each one that succeeded.
async fn beat(system: &System, renewals: &mpsc::Sender<Instant>) {
    let mut known_peers = Vec::new();
    let mut silence = SilenceWatch::default();
    let mut locked_mark = None;
    let mut clock_mark = None;
    while let Some(continuity) = system.continuity() {
        let sent_at = Instant::now();
        let beat = async {
            let conn = &mut system.pools.heartbeat.get().await?;
            let sealer = system.sealer.as_ref();
            let deletions_seen = system.deletions_seen.load(Ordering::Acquire);
            let heartbeat =
                leases::heartbeat(conn, system.worker, &continuity.server_start, sealer, deletions_seen).await?;
            let roll = leases::roll(conn).await?;
            // The database may deny this, and that must not cost the leases.
            _ = leases::end_stuck_sessions(conn).await;
            Ok::<_, StoreError>((heartbeat, roll))
        };
        match beat.await {
            Ok((Heartbeat::Lost, _) | (Heartbeat::Renewed { .. }, Roll { database_time: None, .. })) => return,
            Ok((Heartbeat::Renewed { obstacle }, Roll { peers, heartbeats, database_time: Some(database_time) })) => {
                clock::follow(database_time, sent_at.into_std());
                system.health.mark_if(&mut clock_mark, Problem::Clock, clock::describe_skew(database_time));
                let expired = silence.look(&heartbeats, database_time, Instant::now().into_std());
                system.health.note_heartbeat();
                _ = renewals.send(sent_at).await;
                system.health.mark_if(&mut locked_mark, Problem::Locked, obstacle);
                if !expired.is_empty() {
                    system.supervisor.tell(SupervisorMessage::PeersExpired(expired));
                }
                if peers != known_peers {
                    known_peers = peers;
                    system.supervisor.tell(SupervisorMessage::Changed);
                }
                sleep_until(sent_at + INTERVAL).await;
            }
            // An idle sequencer may not have noticed the database's restart. The flush makes it run a step, which does.
            Ok((Heartbeat::Stale, _)) => {
                if !matches!(timeout(INTERVAL, system.flush([])).await, Ok(Ok(()))) {
                    sleep_until(sent_at + RETRY_INTERVAL).await;
                }
            }
            Err(error) => {
                WorkerError::from(error).log("heartbeat");
                sleep_until(sent_at + RETRY_INTERVAL).await;
            }
        }
    }
}
