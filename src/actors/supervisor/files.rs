//! Reads the worker's files again, and reports what came of it. All that touches a disk runs on another thread.

use std::rc::Rc;
use std::sync::PoisonError;

use tokio::task::spawn_blocking;

use super::roster::Roster;
use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::config::{Reading, Watcher};

/// The watcher's lock is fair, so what is asked first is done first. A panic is passed on.
async fn with_watcher<T: Send + 'static>(
    state: &SupervisorState,
    work: impl FnOnce(&mut Watcher) -> T + Send + 'static,
) -> Option<T> {
    let mut watcher = state.watcher.clone().lock_owned().await;
    let ended = spawn_blocking(move || work(&mut watcher)).await;
    ended.map_err(|error| error.try_into_panic().map(std::panic::resume_unwind)).ok()
}

/// Returns a reading if a file has changed, or in any case if `must_read`.
pub async fn look(state: &SupervisorState, must_read: bool) -> Option<Reading> {
    with_watcher(state, move |watcher| (must_read || watcher.has_news()).then(|| watcher.read())).await?
}

/// Puts the allow-lists, the authorities and the proxy in force.
pub fn apply_network(state: &SupervisorState, roster: &Roster, reading: &Reading) {
    if let Some(network) = reading.network.as_ref().ok().filter(|network| **network != state.system().network()) {
        *state.system().network.write().unwrap_or_else(PoisonError::into_inner) = network.clone();
        roster.reload(|_| true);
    }
}

/// Tells the log and `/healthz` at once, and the commands on the root when the future has run.
pub fn report(state: &Rc<SupervisorState>, reading: Reading) -> impl Future<Output = ()> + use<> {
    let (problems, state) = (reading.all_problems(), state.clone());
    let reason = (!problems.0.is_empty()).then(|| problems.to_string());
    state.system().health.mark_if(&mut state.marks.borrow_mut().configuration, Problem::Configuration, reason.as_ref());
    match &reason {
        Some(reason) => tracing::error!(code = "webhook.reload_failed", reason),
        None => tracing::info!(code = "webhook.reloaded", subscriptions = reading.file.entries.len()),
    }
    async move { _ = with_watcher(&state, move |watcher| watcher.report(reading.receipt, reason)).await }
}

pub async fn report_start(state: &SupervisorState) {
    let receipt = state.first_receipt.clone();
    with_watcher(state, move |watcher| watcher.report(receipt, None)).await;
}
