//! Replaces an actor that panics. actix's own supervisor restarts only one that stops by itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message};
use actix_rt::task::JoinHandle;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::health::Problem;
use super::kind::ActorKind;
use super::system::System;
use crate::model::names::SubscriptionId;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An actor that has lived this long is no longer crashing.
const SETTLED: Duration = Duration::from_secs(10);
/// This many crashes in a row are ill health.
const KEEPS_CRASHING: u32 = 3;

/// A task that ends when this is dropped.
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

/// Keeps an actor at `address` until one stops by itself. The first is there when this returns. Every subscription has
/// such a future, so its timers are in boxes.
pub fn supervise<A, M, F>(
    system: &Arc<System>,
    address: &Address<M>,
    subscription: Option<SubscriptionId>,
    make: F,
) -> impl Future<Output = ()> + use<A, M, F>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result = ()> + Send + 'static,
    F: Fn() -> A,
{
    let (system, address, kind) = (system.clone(), address.clone(), address.kind);
    let begin = move || {
        let life = Box::new(Context::new().into_future(make()));
        address.point_at(life.address().recipient());
        life
    };
    let mut life = begin();
    async move {
        let (mut crashes, mut ill) = (0, None);
        loop {
            let mut guarded = AssertUnwindSafe(&mut life).catch_unwind();
            let early = if crashes > 0 { Box::pin(timeout(SETTLED, &mut guarded)).await.ok() } else { None };
            let ended = match early {
                Some(ended) => ended,
                None => {
                    (crashes, _) = (0, ill.take());
                    guarded.await
                }
            };
            // Dropping a context polls it once more.
            _ = catch_unwind(AssertUnwindSafe(move || drop(life)));
            if ended.is_ok() {
                return;
            }
            let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(crashes)).min(LONGEST_PAUSE);
            crashes += 1;
            if crashes == KEEPS_CRASHING {
                system.health.mark(&mut ill, Problem::Crashing(kind), Instant::now(), "");
            }
            Box::pin(sleep(pause)).await;
            life = begin();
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
