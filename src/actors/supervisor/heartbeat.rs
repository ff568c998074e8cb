//! Renews the worker's leases, and watches the other workers' heartbeats. It has a thread of its own, so that no
//! amount of work on the actors' thread can cost the leases.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::actors::messages::SupervisorMessage;
use crate::actors::system::System;
use crate::actors::trouble::Trouble;
use crate::store::StoreError;
use crate::store::leases::{self, GRACE, Heartbeat};

const BEAT: Duration = Duration::from_secs(1);
/// An actors' thread that has not heard so many beats is stuck. The beats then stop, and others take over.
const MOST_UNHEARD: usize = 10;

/// Returns when the leases have been taken from this worker.
pub async fn run(state: &SupervisorState) {
    let (system, (renewals, mut heard)) = (state.system().clone(), mpsc::channel(MOST_UNHEARD));
    state.heartbeats.spawn_fn(move || {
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

/// `renewals` is told when each beat that got through was sent.
async fn beat(system: &System, renewals: &mpsc::Sender<Instant>) {
    let (mut known_peers, mut well_since, mut last_beat) = (Vec::new(), Instant::now(), Instant::now());
    let mut locked = None;
    while let Some(history) = system.history() {
        let sent_at = Instant::now();
        let beat = async {
            let conn = &mut system.pools.heartbeat.get().await?;
            let heartbeat = leases::heartbeat(conn, system.worker, &history.life, system.sealer.as_ref()).await?;
            let peers = leases::peers(conn).await?;
            // A database may not allow this, which must not cost the lease.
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
                    well_since = Instant::now();
                }
                if well_since.elapsed() >= GRACE && peers.iter().any(|peer| peer.expired) {
                    system.supervisor.tell(SupervisorMessage::PeerExpired);
                }
                if peers != known_peers {
                    known_peers = peers;
                    system.supervisor.tell(SupervisorMessage::Changed);
                }
                sleep_until(sent_at + BEAT).await;
            }
            // An idle sequencer may not have noticed the restart. Its next step finds out what happened.
            Ok((Heartbeat::Stale, _)) => {
                if !matches!(timeout(BEAT, system.flush([])).await, Ok(Ok(()))) {
                    sleep_until(sent_at + BEAT / 4).await;
                }
            }
            Err(error) => {
                Trouble::from(error).log("heartbeat");
                sleep_until(sent_at + BEAT / 4).await;
            }
        }
    }
}
