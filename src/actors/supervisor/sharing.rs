//! Which subscriptions this worker takes and gives up. A lease is given up only after its actor has
//! stopped, so a handover repeats nothing.

use std::collections::HashSet;

use super::directory::{Class, Directory};
use super::roster::Roster;
use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::actors::system::System;
use crate::model::sharing::{self, Group};
use crate::store::changes::{self, Changes};
use crate::store::declarations::{self, Dropped};
use crate::store::leases::{self, Peer};
use crate::store::{self, Conn, SubscriptionKey};

/// Every other change waits for one of leases. And the first actors can start while the next leases are taken.
pub const LEASES_AT_ONCE: usize = 2000;

pub struct Survey {
    peers: Vec<Peer>,
    changes: Changes,
}

pub async fn survey(system: &System, known: Option<i64>) -> store::Result<Survey> {
    let conn = &mut system.pools.shared.get().await?;
    Ok(Survey { peers: leases::peers(conn).await?, changes: changes::since(conn, known).await? })
}

#[derive(Default)]
pub struct LeaseChanges {
    claims: Vec<SubscriptionKey>,
    releases: Vec<SubscriptionKey>,
    undeclared: Vec<SubscriptionKey>,
    has_file: bool,
}

/// What this worker knows of the sharing, and does for it.
#[derive(Default)]
pub struct Sharing {
    pub directory: Directory,
    pub roster: Roster,
    /// The subscriptions that the last plan took from this worker.
    leaving: HashSet<SubscriptionKey>,
}

impl Sharing {
    /// Starts and ends actors by this worker's part of the plan, and returns the changes of leases that it needs.
    pub fn follow_plan(&mut self, state: &SupervisorState, Survey { peers, changes }: Survey) -> Option<LeaseChanges> {
        let (me, through) = (state.system().worker, changes.through);
        let mut touched = self.directory.take_in(changes);
        touched.extend(self.roster.forget_stopped());
        touched.extend(self.leaving.drain());

        let mut wanted = self.plan(state, &peers);
        for key in touched.into_iter().chain(self.leaving.iter().copied()) {
            match self.directory.get(key).filter(|it| it.class.owner == Some(me) && !self.leaving.contains(&key)) {
                Some(listing) => self.roster.run(&state.delivery, key, listing),
                None => self.roster.end(key),
            }
        }
        state.delivery.heard_of.set(through);
        wanted.releases.extend(self.leaving.iter().filter(|key| !self.roster.has(**key)).take(LEASES_AT_ONCE));
        report_the_unowned(state, &self.directory, wanted.has_file);
        let is_settled = wanted.claims.is_empty() && wanted.releases.is_empty() && wanted.undeclared.is_empty();
        (!is_settled).then_some(wanted)
    }

    /// Fills `leaving`, and returns what is to be claimed and detached.
    fn plan(&mut self, state: &SupervisorState, peers: &[Peer]) -> LeaseChanges {
        let (me, classes) = (state.system().worker, self.directory.classes());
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
        for ((class, keys), runners) in classes.iter().zip(sharing::plan(&groups)) {
            let mine = runners.get(&me).copied().unwrap_or_default();
            if class.owner.is_none() {
                // Each worker takes another stretch of them.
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
    for Dropped { id, repository, cursor, .. } in store::manage(&mut system.pools.shared.get().await?, change).await? {
        tracing::warn!(code = "webhook.detached", subscription = %id, %repository, %cursor);
    }
    Ok(())
}

pub fn report_the_unowned(state: &SupervisorState, directory: &Directory, has_file: bool) {
    let (health, marks) = (&state.system().health, &mut *state.marks.borrow_mut());
    let example = |of: &dyn Fn(&Class) -> bool| {
        let (_, keys) = directory.classes().iter().find(|(class, _)| of(class))?;
        Some(&directory.get(*keys.first()?)?.id)
    };
    let waiting = example(&|class| class.awaits_file && !has_file);
    health.mark_if(&mut marks.file_missing, Problem::FileMissing, waiting.map(|id| format!("no file declares {id}")));
    let unowned = example(&|class| class.owner.is_none() && !class.is_detached);
    health.mark_if(&mut marks.no_owner, Problem::NoOwner, unowned.map(|id| format!("nobody runs {id}")));
}
