//! This worker among the others: what it declares, and which subscriptions it takes and gives up.
//! A lease is given up only after its actor has stopped, so a handover repeats nothing.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use super::roster::Roster;
use super::{Estate, Phase};
use crate::actors::health::Problem;
use crate::actors::{Declared, Kind, Trouble, housekeeper};
use crate::config::Problems;
use crate::config::ledger::Detachment;
use crate::config::webhooks::WebhooksFile;
use crate::model::history::{History, Installation};
use crate::model::sharing::{self, Share};
use crate::model::token::Caller;
use crate::store::declarations::{self, Dropped};
use crate::store::leases::NewWorker;
use crate::store::{self, Conn, StoreError, leases, subscriptions, tokens};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// With no leases, in the same transaction: nothing is detached in between.
    Joining,
    Reload,
}

/// Puts a subscription file in force, and returns the history that it was written to. The problems are the ids in it that the API has taken.
pub(super) async fn declare(
    estate: &Estate,
    roster: &Roster,
    (file, detached): &(WebhooksFile, Vec<Detachment>),
    occasion: Occasion,
) -> Result<Result<History, Problems>, Trouble> {
    let system = &estate.depot.system;
    let starting = matches!(*estate.phase.borrow(), Phase::Starting);
    let mut beginning = declarations::newly_followed(&mut system.pools.shared.get().await?, &file.entries).await?;
    let again = file.entries.iter().filter(|entry| detached.iter().any(|gone| gone.id == entry.id));
    beginning.extend(again.map(|entry| entry.repository.clone()));
    system.flush(beginning).await?;
    let history = system.history().ok_or(Trouble::Away(Kind::Sequencer))?;
    let saw_change = estate.joined_floor.get().is_some_and(|floor| floor != history.floor);

    let change = async |conn: &mut Conn| {
        let taken = subscriptions::taken_by_api(conn, &file.ids()).await?;
        // A running worker that had lost its leases must come back, even without those entries.
        if !taken.is_empty() && (starting || occasion == Occasion::Reload) {
            return Ok::<_, StoreError>(Err(file.clashes(&taken)));
        }
        let mut start_by = None;
        if occasion == Occasion::Joining {
            // An entry whose row was lost with the history is not new. It misses nothing that was published since.
            start_by = (store::history::note_join(conn).await? || saw_change).then_some(history.floor);
            let (root, has_key) = (estate.root_identity.as_deref(), system.sealer.is_some());
            leases::join(conn, NewWorker { id: system.worker, root, has_key }, &history.life, starting).await?;
            if let Some(token) = estate.admin_token {
                tokens::register(conn, token, &Caller::admin("admin.token"), None).await?;
            }
        }
        let mut forgotten = Vec::new();
        for Detachment { mark, id } in detached {
            forgotten.extend(declarations::forget_marked(conn, system.worker, mark, id).await?);
        }
        let entries = Vec::from_iter(file.entries.iter().filter(|entry| !taken.contains(&entry.id)).cloned());
        Ok(Ok((
            declarations::declare(conn, system.sealer.as_ref(), system.worker, &entries, start_by).await?,
            forgotten,
        )))
    };
    let outcome = store::manage(&mut system.pools.shared.get().await?, change).await?;
    Ok(outcome.map(|(declared, forgotten)| {
        forgotten.iter().for_each(housekeeper::log_pruned);
        let mut in_force = system.declared.write().unwrap_or_else(PoisonError::into_inner);
        roster.nudge(|key| in_force.subscriptions.get(&key) != declared.get(&key));
        *in_force = Declared { file: file.path.clone(), subscriptions: declared };
        history
    }))
}

/// Notes that this worker is about to send for an installation, so that it and its root go on by
/// themselves when that one is restored.
pub(super) fn remember(estate: &Estate, installation: &Installation) {
    let system = &estate.depot.system;
    let known = system.known_installations();
    if known.contains(installation) {
        return;
    }
    let known = Vec::from_iter(known.iter().chain([installation]).cloned());
    if let Err(error) = estate.root.remember_installations(&known) {
        tracing::warn!(code = "worker.root_unwritable", reason = format!("{error:#}"));
    }
    *system.known_installations.write().unwrap_or_else(PoisonError::into_inner) = known.into();
}

/// Acts on this worker's part of the plan. Returns whether that changed the leases.
pub(super) async fn share_out(estate: &Rc<Estate>, roster: &mut Roster) -> Result<bool, Trouble> {
    let system = &estate.depot.system;
    if system.is_held() {
        let marks = &mut *estate.marks.borrow_mut();
        (marks.file_missing, marks.no_owner) = (None, None);
        return Ok(false);
    }
    let (me, conn) = (system.worker, &mut system.pools.shared.get().await?);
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

    let claims = chosen(&|entry, mine| mine && entry.owner.is_none());
    let releases = chosen(&|entry, mine| !mine && entry.owner == Some(me) && !roster.has(entry.key));
    let has_file = estate.declared.borrow().0.was_found();
    let undeclared = chosen(&|entry, _| {
        (entry.detached_at.is_none() || (entry.awaits_file && has_file))
            && entry.declared_by.as_ref().is_some_and(Vec::is_empty)
    });
    report_the_unowned(estate, &entries, has_file);
    if claims.is_empty() && releases.is_empty() && undeclared.is_empty() {
        return Ok(false);
    }
    let change = async |conn: &mut Conn| {
        leases::release(conn, me, &releases).await?;
        leases::claim(conn, me, &claims).await?;
        declarations::detach(conn, &undeclared, !has_file).await
    };
    for Dropped { id, repository, cursor, .. } in store::manage(conn, change).await? {
        tracing::warn!(code = "webhook.detached", subscription = %id, %repository, %cursor);
    }
    Ok(true)
}

fn report_the_unowned(estate: &Estate, entries: &[leases::Entry], has_file: bool) {
    let (health, marks) = (&estate.depot.system.health, &mut *estate.marks.borrow_mut());
    let waiting = entries.iter().find(|entry| entry.awaits_file && !has_file);
    health.mark_if(
        &mut marks.file_missing,
        Problem::FileMissing,
        waiting.map(|entry| format!("no file declares {}", entry.id)),
    );
    let unowned = entries.iter().find(|entry| entry.owner.is_none() && entry.detached_at.is_none());
    health.mark_if(&mut marks.no_owner, Problem::NoOwner, unowned.map(|entry| format!("nobody runs {}", entry.id)));
}
