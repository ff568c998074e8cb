//! The DeliveryActors that this worker runs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use futures_util::FutureExt;

use super::owner_index::IndexEntry;
use crate::actors::address::ActorAddress;
use crate::actors::delivery::{DeliveryActor, DeliveryContext, OwnedSubscription};
use crate::actors::kind::ActorKind;
use crate::actors::messages::{Reload, SupervisorMessage};
use crate::actors::restart::{Child, supervise};
use crate::store::SubscriptionKey;

struct RunningActor {
    owned: Rc<OwnedSubscription>,
    address: ActorAddress<Reload>,
    /// The row's version when the actor was last told to read the row. `None` once the row is deleted.
    row_version: Option<i64>,
    _task: Child,
}

impl Drop for RunningActor {
    fn drop(&mut self) {
        // Dropping the task polls its actor once more, and that poll must not start a request.
        let OwnedSubscription { is_ending, id, repository, .. } = &*self.owned;
        is_ending.set(true);
        tracing::info!(code = "webhook.stopped", subscription = %id, %repository);
    }
}

#[derive(Default)]
pub struct DeliveryActors {
    running: HashMap<SubscriptionKey, RunningActor>,
    /// The actors that have been told to stop.
    ending: HashSet<SubscriptionKey>,
    /// The actors that have stopped, but are still in `running`.
    stopped: Rc<RefCell<Vec<SubscriptionKey>>>,
}

impl DeliveryActors {
    pub fn has(&self, key: SubscriptionKey) -> bool {
        self.running.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// The actors that have been told to stop, and may not have yet.
    pub fn ending(&self) -> impl Iterator<Item = SubscriptionKey> {
        self.ending.iter().copied()
    }

    /// Starts the subscription's actor, unless it runs already.
    pub fn run(&mut self, context: &Rc<DeliveryContext>, key: SubscriptionKey, entry: &IndexEntry) {
        self.running.entry(key).or_insert_with(|| start(context, key, entry, self.stopped.clone()));
    }

    /// Tells the subscription's actor to reload if its row has changed, even if it is only finishing its requests.
    pub fn note_row_version(&mut self, key: SubscriptionKey, row_version: Option<i64>) {
        if let Some(running) = self.running.get_mut(&key).filter(|running| running.row_version != row_version) {
            running.row_version = row_version;
            running.address.tell(Reload);
        }
    }

    /// Tells the selected actors to read their subscription again.
    pub fn reload(&self, wanted: impl Fn(SubscriptionKey) -> bool) {
        for (key, running) in &self.running {
            if wanted(*key) {
                running.address.tell(Reload);
            }
        }
    }

    /// Tells the actor to finish its requests and stop.
    pub fn end(&mut self, key: SubscriptionKey) {
        let Some(running) = self.running.get(&key) else { return };
        if running.owned.is_ending.get() {
            return;
        }
        running.owned.is_ending.set(true);
        if running.address.has_actor() {
            running.address.tell(Reload);
            self.ending.insert(key);
        } else {
            self.running.remove(&key);
        }
    }

    pub fn end_all(&mut self) {
        if self.ending.len() < self.running.len() {
            for key in Vec::from_iter(self.running.keys().copied()) {
                self.end(key);
            }
        }
    }

    /// Removes the actors that have stopped, and returns their keys.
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
    IndexEntry { id, repository, row_version, .. }: &IndexEntry,
    stopped: Rc<RefCell<Vec<SubscriptionKey>>>,
) -> RunningActor {
    let owned = Rc::new(OwnedSubscription {
        context: context.clone(),
        key,
        id: id.clone(),
        repository: repository.clone(),
        share: context.shares.of(repository),
        is_ending: false.into(),
        noticed_at: None.into(),
    });
    let address = ActorAddress::new(ActorKind::Delivery);
    let its_subscription = owned.clone();
    let system = context.system.clone();
    let supervised = supervise(&system, &address, Some(id.clone()), move || DeliveryActor::new(&its_subscription));
    let task = Child::spawn(supervised.map(move |()| {
        if stopped.borrow().is_empty() {
            system.supervisor.tell(SupervisorMessage::Changed);
        }
        stopped.borrow_mut().push(key);
    }));
    RunningActor { owned, address, row_version: Some(*row_version), _task: task }
}
