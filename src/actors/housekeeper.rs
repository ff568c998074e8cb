//! The HousekeeperActor raises and clears subscriptions' alerts, runs retention, and looks for events in the future.
//! Every worker does so for all subscriptions, and the database ensures that each change happens only once.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use anyhow::ensure;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::address::start_work;
use super::crash;
use super::error::WorkerError;
use super::health::{Problem, ProblemMark};
use super::kind::ActorKind;
use super::system::System;
use crate::clock;
use crate::model::cluster::skew::MAX_SKEW;
use crate::store::cluster::declarations::{self, DroppedSubscription};
use crate::store::feed::{future_timestamps, retention};
use crate::store::notify::alerts::{self, Alert};
use crate::store::{self, Conn, Definition};

const SECOND: Duration = Duration::from_secs(1);
/// How often a job that waits for the worker's heartbeat looks for it.
pub(super) const HEARTBEAT_POLL: Duration = Duration::from_millis(50);
const MAX_ALERT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RETENTION_INTERVAL: Duration = Duration::from_secs(60);
/// An alert check reads every failing subscription, so the pause after it is this many times as long as the check took.
const ALERT_PAUSE_FACTOR: u32 = 20;
const TIMESTAMP_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct HousekeeperActor {
    system: Arc<System>,
    future_events: Rc<RefCell<Option<ProblemMark>>>,
}

/// Starts one of the jobs. Each job schedules its next run when it ends.
#[derive(Clone, Copy, Message)]
#[rtype("()")]
pub enum Due {
    Alerts,
    Retention,
    Timestamps,
}

impl HousekeeperActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone(), future_events: Rc::default() }
    }
}

impl Actor for HousekeeperActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.notify(Due::Alerts);
        ctx.notify(Due::Retention);
        ctx.notify(Due::Timestamps);
    }
}

impl Handler<Due> for HousekeeperActor {
    type Result = ();

    fn handle(&mut self, due: Due, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Housekeeper);
        let system = self.system.clone();
        let future_events = self.future_events.clone();
        // Without a heartbeat, the database may be half restored, or have a schema that is newer than this worker.
        if !system.health.has_heartbeat() {
            ctx.notify_later(due, HEARTBEAT_POLL);
            return;
        }
        start_work(self, ctx, async move {
            let pause = match due {
                Due::Alerts => check_alerts(&system).await,
                Due::Retention => run_retention(&system).await,
                Due::Timestamps => check_timestamps(&system, &future_events).await,
            };
            sleep(pause).await;
            due
        });
    }
}

/// Returns the time until it is due again.
async fn check_alerts(system: &System) -> Duration {
    let checked = async {
        let mut conn = system.pools.shared.get().await?;
        conn.transaction(async |conn| update_alerts(system, conn).await).await
    };
    match checked.await {
        Ok(took) => (took * ALERT_PAUSE_FACTOR).clamp(SECOND, MAX_ALERT_INTERVAL),
        Err(error) => {
            WorkerError::from(error).log(ActorKind::Housekeeper.as_str());
            SECOND
        }
    }
}

/// Raises and clears alerts. It logs them before the commit, because a duplicate alert after a failed commit is better
/// than a lost one.
///
/// Returns how long the check took if it found nothing, and otherwise zero, since more alerts may be due.
async fn update_alerts(system: &System, conn: &mut Conn) -> store::Result<Duration> {
    macro_rules! log {
        ($level:ident, $code:literal, $alert:expr) => {{
            let Alert { id, repository, error_code, failing_since, .. } = $alert;
            let error_code = error_code.map(|code| code.as_str());
            tracing::$level!(code = $code, subscription = %id, %repository, errorCode = error_code, failingSince = %failing_since)
        }};
    }
    alerts::begin_update(conn).await?;
    let since = clock::now() - system.settings.alert_after;
    let began = Instant::now();
    let origin_of = |alert: &Alert, stored: &Definition| {
        Some(system.endpoint(alert.subscription, (&alert.id, &alert.repository), stored)?.url.origin().to_owned())
    };
    let cleared = alerts::clear(conn, since).await?;
    let raised = alerts::raise(conn, since, origin_of).await?;
    if cleared.is_empty() && raised.is_empty() {
        return Ok(began.elapsed());
    }
    for alert in cleared {
        log!(info, "webhook.alert_cleared", alert);
    }
    for alert in raised {
        if alert.tenant {
            log!(warn, "webhook.alert_raised", alert)
        } else {
            log!(error, "webhook.alert_raised", alert)
        }
    }
    _ = spawn_blocking(crate::log::flush).await;
    Ok(Duration::ZERO)
}

/// Returns the time until it is due again.
async fn run_retention(system: &System) -> Duration {
    if let Err(error) = prune(system).await {
        tracing::warn!(code = "webhook.prune_failed", reason = %error);
    }
    let attempts = system.settings.attempt_retention;
    let events = system.settings.event_retention;
    events.map_or(attempts, |events| events.min(attempts)).0.clamp(SECOND, MAX_RETENTION_INTERVAL)
}

/// Returns the time until it is due again.
async fn check_timestamps(system: &System, mark: &RefCell<Option<ProblemMark>>) -> Duration {
    let check = async {
        let conn = &mut system.pools.shared.get().await?;
        // By a clock that is behind, every recent event would be in the future. That is reported as its own problem.
        if future_timestamps::database_time(conn).await? + MAX_SKEW < clock::now() {
            return Ok(Vec::new());
        }
        future_timestamps::feeds_in_the_future(conn).await
    };
    match check.await {
        Ok(feeds) => {
            let first = feeds.first();
            let mark = &mut *mark.borrow_mut();
            if mark.is_none()
                && let Some(repository) = first
            {
                tracing::error!(code = "worker.future_events", %repository, repositories = feeds.len(), reason = %Problem::FutureEvents);
            }
            system.health.mark_if(mark, Problem::FutureEvents, first.map(|name| format!("{name} is one such feed")));
        }
        Err(error) => WorkerError::from(error).log(ActorKind::Housekeeper.as_str()),
    }
    TIMESTAMP_CHECK_INTERVAL
}

async fn prune(system: &System) -> anyhow::Result<()> {
    let mut conn = system.pools.shared.get().await?;
    let conn = conn.with_max_timeout();
    // What users have deleted goes whatever the clocks say.
    retention::erase_orphaned_attempts(conn).await?;
    retention::finish_erasing(conn, None).await?;

    let now = future_timestamps::database_time(conn).await?;
    ensure!(
        clock::may_delete_at(now),
        "nothing is deleted yet: the database's clock, at {now}, is over an hour ahead of this worker's, or has just leapt ahead"
    );
    while !declarations::expired(conn).await?.is_empty() {
        for dropped in store::manage(conn, declarations::forget_expired).await? {
            log_pruned(&dropped);
        }
        retention::erase_orphaned_attempts(conn).await?;
    }
    retention::trim_attempts(conn, now - system.settings.attempt_retention).await?;
    if let Some(kept) = system.settings.event_retention {
        retention::trim_feeds(conn, now - kept).await?;
    }
    Ok(retention::remove_expired(conn).await?)
}

pub fn log_pruned(DroppedSubscription { id, repository, cursor, .. }: &DroppedSubscription) {
    tracing::info!(code = "webhook.pruned", subscription = %id, %repository, %cursor);
}
