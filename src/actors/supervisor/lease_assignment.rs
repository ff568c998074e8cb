//! Decides which subscriptions this worker claims and releases. A lease is released only after its actor has stopped,
//! so a handover causes no duplicate deliveries.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use super::delivery_actors::DeliveryActors;
use super::owner_index::{LeaseClass, OwnerIndex};
use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::actors::system::System;
use crate::model::cluster::lease_assignment::{self, Group};
use crate::store::cluster::changes::{self, SubscriptionChanges};
use crate::store::cluster::declarations::{self, DroppedSubscription};
use crate::store::cluster::leases::{self, Peer};
use crate::store::{self, Conn, SubscriptionKey};

/// The most leases that one transaction claims or releases. All other changes wait for that transaction, and with
/// batches the first actors can start while the next leases are claimed.
pub const LEASES_AT_ONCE: usize = 2000;

/// The workers and the changed subscriptions, as read from the database.
pub struct ClusterState {
    peers: Vec<Peer>,
    changes: SubscriptionChanges,
}

pub async fn survey(system: &System, known: Option<i64>) -> store::Result<ClusterState> {
    let conn = &mut system.pools.shared.get().await?;
    Ok(ClusterState { peers: leases::roll(conn).await?.peers, changes: changes::since(conn, known).await? })
}

#[derive(Default)]
pub struct LeaseChanges {
    claims: Vec<SubscriptionKey>,
    releases: Vec<SubscriptionKey>,
    undeclared: Vec<SubscriptionKey>,
    has_file: bool,
}

/// This worker's view of who owns which subscription, and the actors that it runs for its own.
#[derive(Default)]
pub struct LeaseBalancer {
    pub index: OwnerIndex,
    pub delivery_actors: DeliveryActors,
    /// The subscriptions that the last plan moved away from this worker.
    leaving: HashSet<SubscriptionKey>,
}

impl LeaseBalancer {
    /// Starts and stops actors to match this worker's part of the plan. Returns the lease changes that the plan still
    /// needs, if any.
    pub fn follow_plan(
        &mut self,
        state: &SupervisorState,
        ClusterState { peers, changes }: ClusterState,
    ) -> Option<LeaseChanges> {
        let me = state.system().worker;
        let through = changes.through;
        let mut touched = self.index.apply(changes);
        touched.extend(self.delivery_actors.forget_stopped());
        touched.extend(self.leaving.drain());

        let mut wanted = self.plan(state, &peers);
        for key in touched.into_iter().chain(self.leaving.iter().copied()) {
            let entry = self.index.get(key);
            self.delivery_actors.note_row_version(key, entry.map(|entry| entry.row_version));
            match entry.filter(|it| it.class.owner == Some(me) && !self.leaving.contains(&key)) {
                Some(entry) => self.delivery_actors.run(&state.delivery, key, entry),
                None => self.delivery_actors.end(key),
            }
        }
        state.delivery.notified_through.set(through);
        if self.delivery_actors.ending().all(|key| self.index.get(key).is_some()) {
            state.system().deletions_seen.store(through, Ordering::Release);
        }
        wanted.releases.extend(self.leaving.iter().filter(|key| !self.delivery_actors.has(**key)).take(LEASES_AT_ONCE));
        report_unowned(state, &self.index, wanted.has_file);
        let is_settled = wanted.claims.is_empty() && wanted.releases.is_empty() && wanted.undeclared.is_empty();
        if is_settled { None } else { Some(wanted) }
    }

    /// Fills `self.leaving`, and returns the subscriptions to claim and to detach.
    fn plan(&mut self, state: &SupervisorState, peers: &[Peer]) -> LeaseChanges {
        let me = state.system().worker;
        let classes = self.index.classes();
        let willing =
            peers.iter().filter(|peer| if peer.id == me { !state.is_stopping.get() } else { peer.takes_work });
        let groups = Vec::from_iter(classes.iter().map(|(class, keys)| {
            let is_able = |peer: &&Peer| class.declared_by.as_ref().map_or(peer.has_key, |by| by.contains(&peer.id));
            Group {
                owner: class.owner,
                able: willing.clone().filter(is_able).map(|peer| peer.id).collect(),
                size: keys.len(),
            }
        }));
        let mut wanted = LeaseChanges { has_file: state.declaration.borrow().file.was_found(), ..Default::default() };
        for ((class, keys), runners) in classes.iter().zip(lease_assignment::plan(&groups)) {
            let mine = runners.get(&me).copied().unwrap_or_default();
            if class.owner.is_none() {
                // Each worker claims a different range of the keys, so that they do not compete.
                let others = runners.range(..me).map(|(_, count)| count).sum();
                wanted.claims.extend(keys.iter().skip(others).take(mine.min(LEASES_AT_ONCE - wanted.claims.len())));
            } else if class.owner == Some(me) {
                self.leaving.extend(keys.iter().rev().take(keys.len() - mine));
            }
            let may_detach = !class.is_detached || (class.awaits_file && wanted.has_file);
            if may_detach && class.declared_by.as_ref().is_some_and(Vec::is_empty) {
                wanted.undeclared.extend(keys);
            }
        }
        wanted
    }
}

pub async fn change_leases(system: &System, changes: LeaseChanges) -> store::Result<()> {
    let change = async |conn: &mut Conn| {
        leases::release(conn, system.worker, &changes.releases).await?;
        leases::claim(conn, system.worker, &changes.claims).await?;
        declarations::detach(conn, &changes.undeclared, !changes.has_file).await
    };
    let detached = store::manage(&mut system.pools.shared.get().await?, change).await?;
    for DroppedSubscription { id, repository, cursor, .. } in detached {
        tracing::warn!(code = "webhook.detached", subscription = %id, %repository, %cursor);
    }
    Ok(())
}

/// Sets or clears the health problems for subscriptions that no worker runs, or that wait for a missing file.
pub fn report_unowned(state: &SupervisorState, index: &OwnerIndex, has_file: bool) {
    let health = &state.system().health;
    let marks = &mut *state.marks.borrow_mut();
    let example = |of: &dyn Fn(&LeaseClass) -> bool| {
        let (_, keys) = index.classes().iter().find(|(class, _)| of(class))?;
        Some(&index.get(*keys.first()?)?.id)
    };
    let waiting = example(&|class| class.awaits_file && !has_file);
    health.mark_if(&mut marks.file_missing, Problem::FileMissing, waiting.map(|id| format!("no file declares {id}")));
    let unowned = example(&|class| class.owner.is_none() && !class.is_detached);
    health.mark_if(&mut marks.no_owner, Problem::NoOwner, unowned.map(|id| format!("nobody runs {id}")));
}
