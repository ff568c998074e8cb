//! The DeliveryActors that this worker runs.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::Estate;
use crate::actors::Kind;
use crate::actors::delivery::{Assignment, DeliveryActor, Nudge};
use crate::actors::mail::Slot;
use crate::actors::restart::{Child, supervise};
use crate::store::SubscriptionKey;
use crate::store::leases::Entry;

struct Member {
    job: Rc<Assignment>,
    slot: Slot<DeliveryActor>,
    /// Of the row, when the actor was last told to read it.
    stamp: i64,
    ended: Rc<Cell<bool>>,
    _task: Child,
}

impl Drop for Member {
    fn drop(&mut self) {
        // Ending a task polls its actor once more, which must start nothing.
        self.job.ending.set(true);
        tracing::info!(code = "webhook.stopped", subscription = %self.job.id, repository = %self.job.repository);
    }
}

#[derive(Default)]
pub(super) struct Roster(HashMap<SubscriptionKey, Member>);

impl Roster {
    pub fn has(&self, key: SubscriptionKey) -> bool {
        self.0.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts its actor, or tells the one that runs if the row has changed.
    pub fn run(&mut self, estate: &Rc<Estate>, entry: &Entry) {
        let member = self.0.entry(entry.key).or_insert_with(|| start(estate, entry));
        if std::mem::replace(&mut member.stamp, entry.stamp) != entry.stamp {
            member.slot.tell(Nudge);
        }
    }

    pub fn nudge(&self, wanted: impl Fn(SubscriptionKey) -> bool) {
        self.0.iter().filter(|(key, _)| wanted(**key)).for_each(|(_, member)| member.slot.tell(Nudge));
    }

    /// Has all but these finish their request and stop.
    pub fn end_except(&mut self, keep: impl Fn(SubscriptionKey) -> bool) {
        for member in self.0.values().filter(|member| !keep(member.job.key)) {
            if !member.job.ending.replace(true) {
                member.slot.tell(Nudge);
            }
        }
        self.remove_ended();
    }

    /// One that has crashed has nothing left to finish.
    pub fn remove_ended(&mut self) {
        self.0.retain(|_, member| !member.ended.get() && (!member.job.ending.get() || member.slot.is_filled()));
    }
}

fn start(estate: &Rc<Estate>, entry: &Entry) -> Member {
    let job = Rc::new(Assignment {
        depot: estate.depot.clone(),
        key: entry.key,
        id: entry.id.clone(),
        repository: entry.repository.clone(),
        ending: false.into(),
        noticed_at: None.into(),
        stuck: None.into(),
    });
    let (slot, ended) = (Slot::new(Kind::Delivery), Rc::new(Cell::new(false)));
    let (its_job, estate, flag) = (job.clone(), estate.clone(), ended.clone());
    let lives = supervise(&job.depot.system, &slot, Some(job.id.clone()), move || DeliveryActor::new(&its_job));
    let task = Child::spawn(async move {
        lives.await;
        flag.set(true);
        estate.raise(&estate.changed);
    });
    Member { job, slot, stamp: entry.stamp, ended, _task: task }
}
