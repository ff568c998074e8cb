//! Renews the worker's leases, and watches the other workers' heartbeats.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Estate;
use crate::store::{Pool, StoreError, leases};

const BEAT: Duration = Duration::from_secs(1);
/// After an outage of the database every lease looks expired. Others get this long to come back.
const GRACE: Duration = Duration::from_secs(3);

/// Returns when the leases have been taken from this worker.
pub(super) async fn beat(estate: &Estate) {
    let system = &estate.depot.system;
    let pool = Pool::new(&system.database, 1);
    let (mut known_peers, mut well_since, mut last_beat) = (Vec::new(), Instant::now(), Instant::now());
    loop {
        let sent_at = Instant::now();
        let beat = async {
            let conn = &mut pool.get().await?;
            let held = leases::heartbeat(conn, system.worker).await?;
            let peers = leases::peers(conn).await?;
            // A database may not allow this, which must not cost the lease.
            _ = leases::end_stuck_sessions(conn).await;
            Ok::<_, StoreError>((held, peers))
        };
        match beat.await {
            Ok((false, _)) => return,
            Ok((true, peers)) => {
                estate.depot.lease.renew(sent_at);
                system.health.facts().database_answered_at = Some(std::time::Instant::now());
                if std::mem::replace(&mut last_beat, sent_at).elapsed() > GRACE {
                    well_since = Instant::now();
                }
                if well_since.elapsed() >= GRACE && peers.iter().any(|peer| peer.expired) {
                    estate.raise(&estate.reap);
                }
                if peers != known_peers {
                    known_peers = peers;
                    estate.raise(&estate.changed);
                }
                sleep_until(sent_at + BEAT).await;
            }
            // The sequencer logs that the database is away.
            Err(_) => sleep_until(sent_at + BEAT / 4).await,
        }
    }
}
