//! Which subscriptions this worker takes and gives up. A lease is given up only after its actor has
//! stopped, so a handover repeats nothing.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use super::roster::Roster;
use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::actors::system::System;
use crate::model::sharing::{self, Share};
use crate::store::declarations::{self, Dropped};
use crate::store::leases::{self, Entry, Peer};
use crate::store::{self, Conn, SubscriptionKey};

pub struct Survey {
    peers: Vec<Peer>,
    entries: Vec<Entry>,
}

pub async fn survey(system: &System) -> store::Result<Survey> {
    let conn = &mut system.pools.shared.get().await?;
    Ok(Survey { peers: leases::peers(conn).await?, entries: leases::survey(conn).await? })
}

pub struct LeaseChanges {
    claims: Vec<SubscriptionKey>,
    releases: Vec<SubscriptionKey>,
    undeclared: Vec<SubscriptionKey>,
    has_file: bool,
}

/// Starts and ends actors by this worker's part of the plan, and returns the changes of leases that it needs.
pub fn follow_plan(
    state: &SupervisorState,
    roster: &mut Roster,
    Survey { peers, entries }: Survey,
) -> Option<LeaseChanges> {
    let (system, me) = (state.system(), state.system().worker);
    let willing = peers.iter().filter(|peer| if peer.id == me { !state.is_stopping.get() } else { peer.takes_work });
    let shares = Vec::from_iter(entries.iter().map(|entry| {
        let able =
            willing.clone().filter(|peer| entry.declared_by.as_ref().map_or(peer.has_key, |by| by.contains(&peer.id)));
        Share { owner: entry.owner, able: able.map(|peer| peer.id).collect() }
    }));
    let plan = sharing::plan(&shares);
    let chosen = |wanted: &dyn Fn(&Entry, bool) -> bool| {
        let planned = entries.iter().zip(&plan).filter(|(entry, planned)| wanted(entry, **planned == Some(me)));
        Vec::from_iter(planned.map(|(entry, _)| entry.key))
    };

    let kept: HashSet<_> = chosen(&|entry, mine| mine && entry.owner == Some(me)).into_iter().collect();
    system.running.store(kept.len(), Ordering::Relaxed);
    roster.end_except(|key| kept.contains(&key));
    entries.iter().filter(|entry| kept.contains(&entry.key)).for_each(|entry| roster.run(&state.delivery, entry));

    let claims = chosen(&|entry, mine| mine && entry.owner.is_none());
    let releases = chosen(&|entry, mine| !mine && entry.owner == Some(me) && !roster.has(entry.key));
    let has_file = state.declaration.borrow().file.was_found();
    let undeclared = chosen(&|entry, _| {
        (entry.detached_at.is_none() || (entry.awaits_file && has_file))
            && entry.declared_by.as_ref().is_some_and(Vec::is_empty)
    });
    report_the_unowned(state, &entries, has_file);
    let is_settled = claims.is_empty() && releases.is_empty() && undeclared.is_empty();
    (!is_settled).then_some(LeaseChanges { claims, releases, undeclared, has_file })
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

pub fn report_the_unowned(state: &SupervisorState, entries: &[Entry], has_file: bool) {
    let (health, marks) = (&state.system().health, &mut *state.marks.borrow_mut());
    let waiting = entries.iter().find(|entry| entry.awaits_file && !has_file);
    health.mark_if(
        &mut marks.file_missing,
        Problem::FileMissing,
        waiting.map(|entry| format!("no file declares {}", entry.id)),
    );
    let unowned = entries.iter().find(|entry| entry.owner.is_none() && entry.detached_at.is_none());
    health.mark_if(&mut marks.no_owner, Problem::NoOwner, unowned.map(|entry| format!("nobody runs {}", entry.id)));
}
