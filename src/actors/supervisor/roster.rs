//! The DeliveryActors that this worker runs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use futures_util::FutureExt;

use super::directory::Listing;
use crate::actors::address::Address;
use crate::actors::delivery::{Assignment, DeliveryActor, DeliveryContext};
use crate::actors::kind::ActorKind;
use crate::actors::messages::{Reload, SupervisorMessage};
use crate::actors::restart::{Child, supervise};
use crate::store::SubscriptionKey;

struct Running {
    assignment: Rc<Assignment>,
    address: Address<Reload>,
    /// The stamp of its row, when the actor was last told to read that.
    stamp: i64,
    _task: Child,
}

impl Drop for Running {
    fn drop(&mut self) {
        // Ending a task polls its actor once more, which must start nothing.
        let Assignment { is_ending, id, repository, .. } = &*self.assignment;
        is_ending.set(true);
        tracing::info!(code = "webhook.stopped", subscription = %id, %repository);
    }
}

#[derive(Default)]
pub struct Roster {
    running: HashMap<SubscriptionKey, Running>,
    /// Those that have been told to stop.
    ending: HashSet<SubscriptionKey>,
    /// Those that have stopped, and are still in `running`.
    stopped: Rc<RefCell<Vec<SubscriptionKey>>>,
}

impl Roster {
    pub fn has(&self, key: SubscriptionKey) -> bool {
        self.running.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Starts the subscription's actor, or tells the one that runs if the row has changed.
    pub fn run(&mut self, context: &Rc<DeliveryContext>, key: SubscriptionKey, listing: &Listing) {
        let running = self.running.entry(key).or_insert_with(|| start(context, key, listing, self.stopped.clone()));
        if std::mem::replace(&mut running.stamp, listing.stamp) != listing.stamp {
            running.address.tell(Reload);
        }
    }

    /// Has these actors read their subscription again.
    pub fn reload(&self, wanted: impl Fn(SubscriptionKey) -> bool) {
        self.running.iter().filter(|(key, _)| wanted(**key)).for_each(|(_, running)| running.address.tell(Reload));
    }

    /// Has the actor finish its requests and stop.
    pub fn end(&mut self, key: SubscriptionKey) {
        let Some(running) = self.running.get(&key).filter(|it| !it.assignment.is_ending.replace(true)) else { return };
        match running.address.has_actor() {
            true => running.address.tell(Reload),
            false => return drop(self.running.remove(&key)),
        }
        self.ending.insert(key);
    }

    pub fn end_all(&mut self) {
        if self.ending.len() < self.running.len() {
            Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|key| self.end(key));
        }
    }

    /// Returns their keys.
    pub fn forget_stopped(&mut self) -> Vec<SubscriptionKey> {
        let mut stopped = self.stopped.take();
        // An actor that has crashed has nothing left to finish.
        stopped.extend(self.ending.iter().filter(|key| self.running.get(key).is_none_or(|it| !it.address.has_actor())));
        for key in &stopped {
            self.running.remove(key);
            self.ending.remove(key);
        }
        stopped
    }
}

fn start(
    context: &Rc<DeliveryContext>,
    key: SubscriptionKey,
    Listing { id, repository, stamp, .. }: &Listing,
    stopped: Rc<RefCell<Vec<SubscriptionKey>>>,
) -> Running {
    let assignment = Rc::new(Assignment {
        context: context.clone(),
        key,
        id: id.clone(),
        repository: repository.clone(),
        share: context.shares.of(repository),
        is_ending: false.into(),
        noticed_at: None.into(),
    });
    let (address, its_assignment, system) =
        (Address::new(ActorKind::Delivery), assignment.clone(), context.system.clone());
    let lives = supervise(&system, &address, Some(id.clone()), move || DeliveryActor::new(&its_assignment));
    let task = Child::spawn(lives.map(move |()| {
        if stopped.borrow().is_empty() {
            system.supervisor.tell(SupervisorMessage::Changed);
        }
        stopped.borrow_mut().push(key);
    }));
    Running { assignment, address, stamp: *stamp, _task: task }
}
