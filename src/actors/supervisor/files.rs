//! Reads the worker's files again, and reports what came of it.

use std::sync::PoisonError;

use super::roster::Roster;
use super::state::SupervisorState;
use crate::actors::health::Problem;
use crate::config::Reading;

/// Puts the allow-lists, the authorities and the proxy in force. Returns the reading if its subscription file is right.
pub fn read(state: &SupervisorState, roster: &Roster) -> Option<Reading> {
    let (reading, in_force) = (state.watcher.borrow_mut().read(), &state.system().network);
    if let Some(network) = reading.network.as_ref().ok().filter(|network| **network != state.system().network()) {
        *in_force.write().unwrap_or_else(PoisonError::into_inner) = network.clone();
        roster.reload(|_| true);
    }
    if !reading.problems.0.is_empty() {
        report(state, &reading);
        return None;
    }
    Some(reading)
}

pub fn report(state: &SupervisorState, reading: &Reading) {
    let problems = reading.all_problems();
    let reason = (!problems.0.is_empty()).then(|| problems.to_string());
    state.system().health.mark_if(&mut state.marks.borrow_mut().configuration, Problem::Configuration, reason.as_ref());
    match &reason {
        Some(reason) => tracing::error!(code = "webhook.reload_failed", reason),
        None => tracing::info!(code = "webhook.reloaded", subscriptions = reading.file.entries.len()),
    }
    state.watcher.borrow_mut().report(reason);
}
