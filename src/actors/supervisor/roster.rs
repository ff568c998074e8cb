//! The DeliveryActors that this worker runs.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::actors::address::Address;
use crate::actors::delivery::{Assignment, DeliveryActor, DeliveryContext};
use crate::actors::kind::ActorKind;
use crate::actors::messages::{Reload, SupervisorMessage};
use crate::actors::restart::{Child, supervise};
use crate::store::SubscriptionKey;
use crate::store::leases::Entry;

struct Running {
    assignment: Rc<Assignment>,
    address: Address<Reload>,
    /// The stamp of its row, when the actor was last told to read that.
    stamp: i64,
    has_stopped: Rc<Cell<bool>>,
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
pub struct Roster(HashMap<SubscriptionKey, Running>);

impl Roster {
    pub fn has(&self, key: SubscriptionKey) -> bool {
        self.0.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts the subscription's actor, or tells the one that runs if the row has changed.
    pub fn run(&mut self, context: &Rc<DeliveryContext>, entry: &Entry) {
        let running = self.0.entry(entry.key).or_insert_with(|| start(context, entry));
        if std::mem::replace(&mut running.stamp, entry.stamp) != entry.stamp {
            running.address.tell(Reload);
        }
    }

    /// Has these actors read their subscription again.
    pub fn reload(&self, wanted: impl Fn(SubscriptionKey) -> bool) {
        self.0.iter().filter(|(key, _)| wanted(**key)).for_each(|(_, running)| running.address.tell(Reload));
    }

    /// Has all other actors finish their requests and stop, and forgets those that have stopped.
    pub fn end_except(&mut self, keep: impl Fn(SubscriptionKey) -> bool) {
        for running in self.0.values().filter(|running| !keep(running.assignment.key)) {
            if !running.assignment.is_ending.replace(true) {
                running.address.tell(Reload);
            }
        }
        // An actor that has crashed has nothing left to finish.
        self.0.retain(|_, it| !it.has_stopped.get() && (!it.assignment.is_ending.get() || it.address.has_actor()));
    }
}

fn start(context: &Rc<DeliveryContext>, entry: &Entry) -> Running {
    let assignment = Rc::new(Assignment {
        context: context.clone(),
        key: entry.key,
        id: entry.id.clone(),
        repository: entry.repository.clone(),
        is_ending: false.into(),
        noticed_at: None.into(),
    });
    let (address, has_stopped) = (Address::new(ActorKind::Delivery), Rc::new(Cell::new(false)));
    let (its_assignment, system, flag) = (assignment.clone(), context.system.clone(), has_stopped.clone());
    let lives = supervise(&system, &address, Some(entry.id.clone()), move || DeliveryActor::new(&its_assignment));
    let task = Child::spawn(async move {
        lives.await;
        flag.set(true);
        system.supervisor.tell(SupervisorMessage::Changed);
    });
    Running { assignment, address, stamp: entry.stamp, has_stopped, _task: task }
}
