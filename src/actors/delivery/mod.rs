//! The DeliveryActor: one for each subscription that this worker runs.

mod line;
mod reader;
mod record;
mod sender;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::Notify;
use tokio::time::sleep;

use self::line::Line;
use super::health::{Mark, Problem};
use super::lease::Lease;
use super::{System, Trouble};
use crate::model::names::{Repository, SubscriptionId};
use crate::outbound::Network;
use crate::outbound::keys::Keyring;
use crate::outbound::resolver::Resolver;
use crate::store::{StoreError, SubscriptionKey};

/// What all of a worker's DeliveryActors use.
pub struct Depot {
    pub system: Arc<System>,
    pub lease: Lease,
    pub network: RefCell<Arc<Network>>,
    pub resolver: Rc<Resolver>,
    pub keyring: Keyring,
}

/// A subscription that this worker runs. It outlives the crashes of its actor.
pub struct Assignment {
    pub depot: Rc<Depot>,
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    /// Finish the request in flight, save, and stop.
    pub ending: Cell<bool>,
    /// When administrators were last told that it is disabled.
    pub noticed_at: Cell<Option<Instant>>,
    /// Kept from our own trouble until the next turn that succeeds.
    pub(super) stuck: RefCell<Option<Mark>>,
}

impl Assignment {
    /// Reports our own trouble, and says how long to wait after so many in a row.
    fn troubled(&self, trouble: &Trouble, in_a_row: &mut u32) -> Duration {
        let problem = if trouble.may_pass() { Problem::Delivering } else { Problem::Internal };
        self.depot.system.health.mark(&mut self.stuck.borrow_mut(), problem, Instant::now(), trouble);
        *in_a_row += 1;
        let (subscription, attempts) = (self.id.as_str(), *in_a_row);
        tracing::warn!(code = "webhook.step_failed", subscription, errorCode = trouble.code(), attempts, reason = %trouble);
        Duration::from_millis(125 << attempts.min(5))
    }

    fn is_stuck(&self) -> bool {
        self.stuck.borrow().is_some()
    }
}

enum Halt {
    /// It was deleted, or has another owner.
    NotOurs,
    Trouble(Trouble),
}

impl From<Trouble> for Halt {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Trouble(error.into())
    }
}

/// Something about the subscription has changed: read it again.
#[derive(Message)]
#[rtype("()")]
pub struct Nudge;

#[derive(Default)]
struct Bell {
    rung: Cell<bool>,
    waker: Notify,
}

impl Bell {
    /// The result of `work`, unless the bell rings first.
    async fn unless_rung<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while !self.rung.get() {
            tokio::select! {
                result = &mut work => return Some(result),
                () = self.waker.notified() => {}
            }
        }
        None
    }
}

pub struct DeliveryActor {
    job: Rc<Assignment>,
    bell: Rc<Bell>,
}

impl DeliveryActor {
    pub fn new(job: &Rc<Assignment>) -> Self {
        Self { job: job.clone(), bell: Rc::default() }
    }
}

impl Actor for DeliveryActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(run(self.job.clone(), self.bell.clone()).into_actor(self).map(|(), _, ctx| ctx.stop()));
    }
}

impl Handler<Nudge> for DeliveryActor {
    type Result = ();

    fn handle(&mut self, _: Nudge, _: &mut Context<Self>) {
        self.bell.rung.set(true);
        self.bell.waker.notify_one();
    }
}

async fn run(job: Rc<Assignment>, bell: Rc<Bell>) {
    let (mut line, mut troubles) = (None::<Line>, 0);
    while !job.ending.get() {
        let result = match &mut line {
            Some(line) => line.turn().await,
            None => {
                bell.rung.set(false);
                Box::pin(Line::begin(&job, &bell)).await.map(|begun| line = Some(begun))
            }
        };
        match result {
            Ok(()) => (troubles, _) = (0, job.stuck.take()),
            Err(Halt::NotOurs) => return,
            Err(Halt::Trouble(trouble)) => {
                bell.unless_rung(sleep(job.troubled(&trouble, &mut troubles))).await;
                bell.rung.set(true);
            }
        }
    }
}
