//! This worker among the others: what it declares, and which subscriptions it takes and gives up.
//! A lease is given up only after its actor has stopped, so a handover repeats nothing.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use super::roster::Roster;
use super::{Estate, Phase};
use crate::actors::{Declared, Trouble, housekeeper};
use crate::config::Problems;
use crate::config::ledger::Detachment;
use crate::config::webhooks::WebhooksFile;
use crate::model::sharing::{self, Share};
use crate::store::declarations::{self, Dropped};
use crate::store::{self, Conn, StoreError, leases, subscriptions};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// With no leases, in the same transaction: nothing is detached in between.
    Joining,
    Reload,
}

/// Puts a subscription file in force. The problems are the ids in it that the API has taken.
pub(super) async fn declare(
    estate: &Estate,
    roster: &Roster,
    (file, detached): &(WebhooksFile, Vec<Detachment>),
    occasion: Occasion,
) -> Result<Result<(), Problems>, Trouble> {
    let system = &estate.depot.system;
    let starting = matches!(*estate.phase.borrow(), Phase::Starting);
    let mut beginning = declarations::newly_followed(&mut system.pool.get().await?, &file.entries).await?;
    let again = file.entries.iter().filter(|entry| detached.iter().any(|gone| gone.id == entry.id));
    beginning.extend(again.map(|entry| entry.repository.clone()));
    system.flush(beginning).await?;

    let change = async |conn: &mut Conn| {
        let taken = subscriptions::taken_by_api(conn, &file.ids()).await?;
        // A running worker that had lost its leases must come back, even without those entries.
        if !taken.is_empty() && (starting || occasion == Occasion::Reload) {
            return Ok::<_, StoreError>(Err(file.clashes(&taken)));
        }
        if occasion == Occasion::Joining {
            leases::join(conn, system.worker, estate.root_identity.as_deref(), starting, system.sealer.is_some())
                .await?;
        }
        let mut forgotten = Vec::new();
        for Detachment { mark, id } in detached {
            forgotten.extend(declarations::forget_marked(conn, system.worker, mark, id).await?);
        }
        let entries = Vec::from_iter(file.entries.iter().filter(|entry| !taken.contains(&entry.id)).cloned());
        Ok(Ok((declarations::declare(conn, system.sealer.as_ref(), system.worker, &entries).await?, forgotten)))
    };
    let outcome = store::manage(&mut system.pool.get().await?, change).await?;
    Ok(outcome.map(|(declared, forgotten)| {
        forgotten.iter().for_each(housekeeper::log_pruned);
        let mut in_force = system.declared.write().unwrap_or_else(PoisonError::into_inner);
        roster.nudge(|key| in_force.subscriptions.get(&key) != declared.get(&key));
        *in_force = Declared { file: file.path.clone(), subscriptions: declared };
    }))
}

/// Acts on this worker's part of the plan. Returns whether that changed the leases.
pub(super) async fn share_out(estate: &Rc<Estate>, roster: &mut Roster) -> Result<bool, Trouble> {
    let system = &estate.depot.system;
    let (me, conn) = (system.worker, &mut system.pool.get().await?);
    let (peers, entries) = (leases::peers(conn).await?, leases::survey(conn).await?);
    let willing = peers.iter().filter(|peer| if peer.id == me { !estate.stop.get() } else { peer.takes_work });
    let shares = Vec::from_iter(entries.iter().map(|entry| {
        let able =
            willing.clone().filter(|peer| entry.declared_by.as_ref().map_or(peer.has_key, |by| by.contains(&peer.id)));
        Share { owner: entry.owner, able: able.map(|peer| peer.id).collect() }
    }));
    let plan = sharing::plan(&shares);
    let chosen = |wanted: &dyn Fn(&leases::Entry, bool) -> bool| {
        let planned = entries.iter().zip(&plan).filter(|(entry, planned)| wanted(entry, **planned == Some(me)));
        Vec::from_iter(planned.map(|(entry, _)| entry.key))
    };

    let kept: HashSet<_> = chosen(&|entry, mine| mine && entry.owner == Some(me)).into_iter().collect();
    system.running.store(kept.len(), Ordering::Relaxed);
    roster.end_except(|key| kept.contains(&key));
    entries.iter().filter(|entry| kept.contains(&entry.key)).for_each(|entry| roster.run(estate, entry));
    system.health.facts().some_have_no_owner = entries.iter().any(|entry| entry.owner.is_none() && !entry.detached);

    let claims = chosen(&|entry, mine| mine && entry.owner.is_none());
    let releases = chosen(&|entry, mine| !mine && entry.owner == Some(me) && !roster.has(entry.key));
    let undeclared = chosen(&|entry, _| !entry.detached && entry.declared_by.as_ref().is_some_and(Vec::is_empty));
    if claims.is_empty() && releases.is_empty() && undeclared.is_empty() {
        return Ok(false);
    }
    let change = async |conn: &mut Conn| {
        leases::release(conn, me, &releases).await?;
        leases::claim(conn, me, &claims).await?;
        declarations::detach(conn, &undeclared).await
    };
    for Dropped { id, repository, cursor, .. } in store::manage(conn, change).await? {
        tracing::warn!(code = "webhook.detached", subscription = %id, %repository, %cursor);
    }
    Ok(true)
}
