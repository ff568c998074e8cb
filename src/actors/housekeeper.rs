//! Raises and clears subscriptions' alerts, and runs retention. Every worker does both, for all
//! subscriptions: the database sees to it that each thing happens once.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use tokio::time::sleep;

use super::{Kind, System, Trouble, crash};
use crate::clock;
use crate::store::alerts::{self, Alert};
use crate::store::declarations::{self, Dropped};
use crate::store::{self, Conn, retention};

const SECOND: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct HousekeeperActor(pub Arc<System>);

impl Actor for HousekeeperActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(watch(self.0.clone()).into_actor(self));
        ctx.spawn(tidy(self.0.clone()).into_actor(self));
    }
}

/// Without one, the database may be half restored, or have a schema that is newer than this worker.
async fn until_heartbeat(system: &System) {
    while !system.health.has_heartbeat() {
        sleep(SECOND / 20).await;
    }
}

async fn watch(system: Arc<System>) {
    loop {
        crash::point(Kind::Housekeeper);
        until_heartbeat(&system).await;
        let swept =
            async { system.pools.shared.get().await?.transaction(async |conn| sweep(&system, conn).await).await }.await;
        if let Err(error) = swept {
            Trouble::from(error).log(Kind::Housekeeper.as_str());
        }
        sleep(SECOND).await;
    }
}

/// Logs before the commit: if that then fails, a second page is better than none.
async fn sweep(system: &System, conn: &mut Conn) -> store::Result<()> {
    macro_rules! log {
        ($level:ident, $code:literal, $alert:expr) => {{
            let Alert { id, repository, error_code, failing_since, .. } = $alert;
            let error_code = error_code.map(|code| code.as_str());
            tracing::$level!(code = $code, subscription = %id, %repository, errorCode = error_code, failingSince = %failing_since)
        }};
    }
    let cleared = alerts::clear(conn).await?;
    let raised = alerts::raise(conn, clock::now() - system.settings.alert_after).await?;
    cleared.into_iter().for_each(|alert| log!(info, "webhook.alert_cleared", alert));
    for alert in raised {
        if alert.tenant {
            log!(warn, "webhook.alert_raised", alert)
        } else {
            log!(error, "webhook.alert_raised", alert)
        }
    }
    Ok(())
}

async fn tidy(system: Arc<System>) {
    let settings = &system.settings;
    let shortest =
        settings.event_retention.map_or(settings.attempt_retention, |events| events.min(settings.attempt_retention));
    loop {
        until_heartbeat(&system).await;
        if let Err(error) = prune(&system).await {
            tracing::warn!(code = "webhook.prune_failed", reason = %error);
        }
        sleep(shortest.0.clamp(SECOND, LONGEST_REST)).await;
    }
}

async fn prune(system: &System) -> store::Result<()> {
    let mut conn = system.pools.shared.get().await?;
    let conn = conn.patiently();
    while !declarations::expired(conn).await?.is_empty() {
        store::manage(conn, declarations::forget_expired).await?.iter().for_each(log_pruned);
    }
    retention::trim_attempts(conn, clock::now() - system.settings.attempt_retention).await?;
    retention::finish_erasing(conn, None).await?;
    if let Some(kept) = system.settings.event_retention {
        retention::trim_feeds(conn, clock::now() - kept).await?;
    }
    retention::remove_expired(conn).await
}

pub fn log_pruned(Dropped { id, repository, cursor, .. }: &Dropped) {
    tracing::info!(code = "webhook.pruned", subscription = %id, %repository, %cursor);
}
