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
    /// The database history in which the subscriptions were declared.
    pub continuity: Continuity,
    pub subscriptions: DeclaredSubscriptions,
}

/// Writes a subscription file to the database. The inner error lists the file's ids that API subscriptions already use.
pub async fn declare(
    state: &SupervisorState,
    Declaration { file, detached }: &Declaration,
    reason: DeclareReason,
) -> Result<Result<StoredDeclaration, Problems>, WorkerError> {
    let (system, starting) = (state.system(), state.is_starting());
    let mut beginning = declarations::newly_followed(&mut system.pools.shared.get().await?, &file.entries).await?;
    let again = file.entries.iter().filter(|entry| detached.iter().any(|gone| gone.id == entry.id));
    beginning.extend(again.map(|entry| entry.repository.clone()));
    system.flush(beginning).await?;
    let continuity = system.continuity().ok_or(WorkerError::Restarting(ActorKind::Sequencer))?;
    let saw_change = state.joined_floor.get().is_some_and(|floor| floor != continuity.base_floor);

    let change = async |conn: &mut Conn| {
        let taken = subscriptions::taken_by_api(conn, &file.ids()).await?;
        // A running worker that has lost its leases must rejoin even if ids clash. It leaves those entries out.
        if !taken.is_empty() && (starting || reason == DeclareReason::Reload) {
            return Ok::<_, StoreError>(Err(file.clashes(&taken)));
        }
        let mut start_by = None;
        if reason == DeclareReason::Joining {
            // After a restore, an entry without a row may be an old one whose row was lost. It starts at the floor, so
            // that it misses nothing that was published since the restore.
            start_by =
                (store::cluster::continuity::note_join(conn).await? || saw_change).then_some(continuity.base_floor);
            let (root, sealer) = (state.root_identity.as_deref(), system.sealer.as_ref());
            leases::join(conn, NewWorker { id: system.worker, root, sealer }, &continuity.server_start, starting)
                .await?;
            if let Some(token) = state.admin_token {
                tokens::register_admin_file(conn, token).await?;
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
    if outcome.is_ok() && reason == DeclareReason::Joining && !continuity.copy_hold {
        remember_installation(state, &continuity.installation).await;
    }
    Ok(outcome.map(|(declared, forgotten)| {
        forgotten.iter().for_each(housekeeper::log_pruned);
        StoredDeclaration {
            continuity,
            subscriptions: DeclaredSubscriptions { file: file.path.clone(), subscriptions: declared },
        }
    }))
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
    let (root, to_write) = (state.root.clone(), known.clone());
    if let Ok(Err(error)) = spawn_blocking(move || root.remember_installations(&to_write)).await {
        tracing::warn!(code = "worker.root_unwritable", reason = format!("{error:#}"));
    }
    system.identity.write().unwrap_or_else(PoisonError::into_inner).known_installations = known;
}
