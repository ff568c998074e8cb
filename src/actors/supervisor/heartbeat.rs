//! Renews the worker's leases, and watches the other workers' heartbeats. It has a thread of its own, so that no
//! amount of work on the actors' thread can cost the leases.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::state::SupervisorState;
use crate::actors::error::WorkerError;
use crate::actors::health::Problem;
use crate::actors::messages::SupervisorMessage;
use crate::actors::system::System;
use crate::store::StoreError;
use crate::store::leases::{self, GRACE, Heartbeat};

const INTERVAL: Duration = Duration::from_secs(1);
/// If the actors' thread has not read this many renewals, it is stuck. The heartbeats then stop, and other workers take
/// over.
const MAX_UNREAD_RENEWALS: usize = 10;

/// Returns when the leases have been taken from this worker.
pub async fn run(state: &SupervisorState) {
    let (system, (renewals, mut heard)) = (state.system().clone(), mpsc::channel(MAX_UNREAD_RENEWALS));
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
    let (mut known_peers, mut connected_since, mut last_beat) = (Vec::new(), Instant::now(), Instant::now());
    let mut locked = None;
    while let Some(history) = system.history() {
        let sent_at = Instant::now();
        let beat = async {
            let conn = &mut system.pools.heartbeat.get().await?;
            let heartbeat = leases::heartbeat(conn, system.worker, &history.life, system.sealer.as_ref()).await?;
            let peers = leases::peers(conn).await?;
            // The database may deny this, and that must not cost the leases.
            _ = leases::end_stuck_sessions(conn).await;
            Ok::<_, StoreError>((heartbeat, peers))
        };
        match beat.await {
            Ok((Heartbeat::Lost, _)) => return,
            Ok((Heartbeat::Renewed { obstacle }, peers)) => {
                system.health.note_heartbeat();
                _ = renewals.send(sent_at).await;
                system.health.mark_if(&mut locked, Problem::Locked, obstacle);
                if std::mem::replace(&mut last_beat, sent_at).elapsed() > GRACE {
                    connected_since = Instant::now();
                }
                if connected_since.elapsed() >= GRACE && peers.iter().any(|peer| peer.expired) {
                    system.supervisor.tell(SupervisorMessage::PeerExpired);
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
                    sleep_until(sent_at + INTERVAL / 4).await;
                }
            }
            Err(error) => {
                WorkerError::from(error).log("heartbeat");
                sleep_until(sent_at + INTERVAL / 4).await;
            }
        }
    }
}
