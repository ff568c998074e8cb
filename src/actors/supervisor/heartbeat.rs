//! Renews the worker's leases, and watches the other workers' heartbeats.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use crate::actors::delivery::DeliveryContext;
use crate::actors::health::Problem;
use crate::actors::messages::SupervisorMessage;
use crate::actors::trouble::Trouble;
use crate::store::StoreError;
use crate::store::leases::{self, Heartbeat};

const BEAT: Duration = Duration::from_secs(1);
/// After an outage of the database every lease looks expired. Others get this long to come back.
const GRACE: Duration = Duration::from_secs(3);

/// Returns when the leases have been taken from this worker.
pub async fn run(DeliveryContext { system, lease, .. }: &DeliveryContext) {
    let (mut known_peers, mut well_since, mut last_beat) = (Vec::new(), Instant::now(), Instant::now());
    let mut locked = None;
    while let Some(history) = system.history() {
        let sent_at = Instant::now();
        let beat = async {
            let conn = &mut system.pools.heartbeat.get().await?;
            let heartbeat = leases::heartbeat(conn, system.worker, &history.life).await?;
            let peers = leases::peers(conn).await?;
            // A database may not allow this, which must not cost the lease.
            _ = leases::end_stuck_sessions(conn).await;
            Ok::<_, StoreError>((heartbeat, peers))
        };
        match beat.await {
            Ok((Heartbeat::Lost, _)) => return,
            Ok((Heartbeat::Renewed { obstacle }, peers)) => {
                lease.renew(sent_at);
                system.health.note_heartbeat();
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
