//! Registers this worker in the database, and declares the subscriptions of its file.

use std::sync::{Arc, PoisonError};

use tokio::task::spawn_blocking;

use super::delivery_actors::DeliveryActors;
use super::state::{Declaration, SupervisorState};
use crate::actors::error::WorkerError;
use crate::actors::housekeeper;
use crate::actors::kind::ActorKind;
use crate::actors::system::DeclaredSubscriptions;
use crate::config::Problems;
use crate::config::configure_record::Detachment;
use crate::model::cluster::continuity::{Continuity, Installation};
use crate::model::names::Sequence;
use crate::store::access::tokens;
use crate::store::cluster::leases::NewWorker;
use crate::store::cluster::{declarations, leases};
use crate::store::delivery::subscriptions;
use crate::store::{self, Conn, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub enum DeclareReason {
    /// The worker also joins, with no leases. That is one transaction, so no other worker can detach the file's
    /// subscriptions in between.
    Joining,
    Reload,
}

pub struct StoredDeclaration {
    /// What was known of the database when the subscriptions were declared.
    pub continuity: Continuity,
    pub subscriptions: DeclaredSubscriptions,
}

/// Writes a subscription file to the database. The inner error lists the file's ids that API subscriptions already use.
pub async fn declare(
    state: &SupervisorState,
    Declaration { file, detached }: &Declaration,
    reason: DeclareReason,
) -> Result<Result<StoredDeclaration, Problems>, WorkerError> {
    let system = state.system();
    // A new subscription starts at its feed's head, so what was published before it must have left the inbox.
    let mut beginning = declarations::newly_followed(&mut system.pools.shared.get().await?, &file.entries).await?;
    let declared_again = file.entries.iter().filter(|entry| detached.iter().any(|gone| gone.id == entry.id));
    beginning.extend(declared_again.map(|entry| entry.repository.clone()));
    system.flush(beginning).await?;
    let continuity = system.continuity().ok_or(WorkerError::Restarting(ActorKind::Sequencer))?;

    let change = async |conn: &mut Conn| {
        let taken = subscriptions::taken_by_api(conn, &file.ids()).await?;
        // A running worker that has lost its leases must rejoin even if ids clash. It leaves those entries out.
        if !taken.is_empty() && (state.is_starting() || reason == DeclareReason::Reload) {
            return Ok::<_, StoreError>(Err(file.clashes(&taken)));
        }
        let start_by = match reason {
            DeclareReason::Joining => join(conn, state, &continuity).await?,
            DeclareReason::Reload => None,
        };
        let mut forgotten = Vec::new();
        for Detachment { mark, id } in detached {
            forgotten.extend(declarations::forget_marked(conn, system.worker, mark, id).await?);
        }
        let entries = Vec::from_iter(file.entries.iter().filter(|entry| !taken.contains(&entry.id)).cloned());
        let declared = declarations::declare(conn, system.sealer.as_ref(), system.worker, &entries, start_by).await?;
        Ok(Ok((declared, forgotten)))
    };
    let outcome = store::manage(&mut system.pools.shared.get().await?, change).await?;
    let (declared, forgotten) = match outcome {
        Ok(stored) => stored,
        Err(clashes) => return Ok(Err(clashes)),
    };
    if reason == DeclareReason::Joining && !continuity.copy_hold {
        remember_installation(state, &continuity.installation).await;
    }
    for subscription in &forgotten {
        housekeeper::log_pruned(subscription);
    }
    let subscriptions = DeclaredSubscriptions { file: file.path.clone(), subscriptions: declared };
    Ok(Ok(StoredDeclaration { continuity, subscriptions }))
}

/// Registers the worker and its admin token. Returns the sequence by which the file's new entries must start, if any.
async fn join(conn: &mut Conn, state: &SupervisorState, continuity: &Continuity) -> store::Result<Option<Sequence>> {
    let system = state.system();
    let follows_discontinuity = store::cluster::continuity::note_join(conn).await?;
    let saw_discontinuity = state.joined_floor.get().is_some_and(|floor| floor != continuity.base_floor);
    let worker = NewWorker { id: system.worker, root: state.root_identity.as_deref(), sealer: system.sealer.as_ref() };
    leases::join(conn, worker, &continuity.server_start, state.is_starting()).await?;
    if let Some(token) = state.admin_token {
        tokens::register_admin_file(conn, token).await?;
    }
    // After a restore, an entry without a row may be an old one whose row was lost. It starts at the floor, so that it
    // misses nothing that was published since the restore.
    Ok((follows_discontinuity || saw_discontinuity).then_some(continuity.base_floor))
}

/// Stores the file's subscriptions for the actors, and makes the actors of the changed ones reload.
pub fn activate(state: &SupervisorState, delivery_actors: &DeliveryActors, new: DeclaredSubscriptions) {
    let mut in_force = state.system().declared.write().unwrap_or_else(PoisonError::into_inner);
    delivery_actors.reload(|key| in_force.subscriptions.get(&key) != new.subscriptions.get(&key));
    *in_force = new;
}

/// Records that this worker is about to deliver for an installation. If that installation is later restored, this
/// worker and its root continue without `hookrail adopt`.
async fn remember_installation(state: &SupervisorState, installation: &Installation) {
    let system = state.system();
    let known = system.identity().known_installations;
    if known.contains(installation) {
        return;
    }
    let known = Arc::<[_]>::from_iter(known.iter().chain([installation]).cloned());
    let root = state.root.clone();
    let to_write = known.clone();
    if let Ok(Err(error)) = spawn_blocking(move || root.remember_installations(&to_write)).await {
        tracing::warn!(code = "worker.root_unwritable", reason = format!("{error:#}"));
    }
    system.identity.write().unwrap_or_else(PoisonError::into_inner).known_installations = known;
}
