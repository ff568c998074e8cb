//! Replaces an actor that panics. actix's own supervisor restarts only one that stops by itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message};
use actix_rt::task::JoinHandle;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::address::ActorAddress;
use super::health::Problem;
use super::kind::ActorKind;
use super::system::System;
use crate::model::names::SubscriptionId;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// An actor that has run for this long has its count of crashes reset.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// This many crashes in a row are reported as a health problem.
const CRASH_LOOP_THRESHOLD: u32 = 3;

/// A task that is aborted when this handle is dropped.
pub struct Child(JoinHandle<()>);

impl Child {
    pub fn spawn(task: impl Future<Output = ()> + 'static) -> Self {
        Self(actix_rt::spawn(task))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs an actor at `address`, and restarts it after each panic until it stops by itself. The first instance can
/// receive messages as soon as this function returns.
///
/// Every subscription has one of these futures, so its timers are boxed to keep it small.
pub fn supervise<A, M, F>(
    system: &Arc<System>,
    address: &ActorAddress<M>,
    subscription: Option<SubscriptionId>,
    make: F,
) -> impl Future<Output = ()> + use<A, M, F>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result = ()> + Send + 'static,
    F: Fn() -> A,
{
    let system = system.clone();
    let address = address.clone();
    let kind = address.kind;
    let start_instance = move || {
        let instance = Box::new(Context::new().into_future(make()));
        address.set_recipient(instance.address().recipient());
        instance
    };
    let mut instance = start_instance();
    async move {
        let mut crashes = 0;
        let mut mark = None;
        loop {
            let mut guarded = AssertUnwindSafe(&mut instance).catch_unwind();
            let early = if crashes > 0 { Box::pin(timeout(STABLE_AFTER, &mut guarded)).await.ok() } else { None };
            let ended = match early {
                Some(ended) => ended,
                None => {
                    crashes = 0;
                    mark = None;
                    guarded.await
                }
            };
            // Dropping a context polls it once more, which may panic again.
            _ = catch_unwind(AssertUnwindSafe(move || drop(instance)));
            if ended.is_ok() {
                return;
            }
            let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(crashes)).min(MAX_PAUSE);
            crashes += 1;
            if crashes == CRASH_LOOP_THRESHOLD {
                system.health.mark(&mut mark, Problem::Crashing(kind), Instant::now(), "");
            }
            Box::pin(sleep(pause)).await;
            instance = start_instance();
            report(&system, kind, subscription.as_ref(), pause);
        }
    }
}

fn report(system: &System, kind: ActorKind, subscription: Option<&SubscriptionId>, pause: Duration) {
    system.meters.count_restart(kind);
    tracing::error!(
        code = "webhook.restarted",
        actor = kind.as_str(),
        subscription = subscription.map(SubscriptionId::as_str),
        pauseMs = pause.as_millis() as u64
    );
}
