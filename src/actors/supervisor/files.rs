//! Reloads the configuration files while the worker runs, and reports the result. All disk access runs on another
//! thread.

use std::rc::Rc;
use std::sync::PoisonError;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::delivery_actors::DeliveryActors;
use super::state::{Declaration, SupervisorState};
use crate::actors::health::Problem;
use crate::config::{ConfigSnapshot, Problems, Watcher};

/// A changed file is read once two polls agree, so an edit takes effect within about a second.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Tracks a reload through its stages: the files are read, the network settings are applied, the subscriptions are
/// written to the database, and the result is reported. A newer reading replaces one that has not been reported yet.
#[derive(Default)]
pub struct Reloader {
    /// Makes the next poll read the files even if they look unchanged.
    pub must_read: bool,
    is_polling: bool,
    to_apply: Option<ConfigSnapshot>,
    to_declare: Option<ConfigSnapshot>,
    /// Waits until the running actors match it.
    to_report: Option<ConfigSnapshot>,
}

impl Reloader {
    /// Returns a poll of the files, whose result goes to [`Self::end_poll`]. Returns `None` while another poll runs,
    /// and while the worker starts or stops.
    pub fn begin_poll(
        &mut self,
        state: &Rc<SupervisorState>,
    ) -> Option<impl Future<Output = Option<ConfigSnapshot>> + use<>> {
        if state.is_starting() || state.is_stopping.get() || self.is_polling {
            return None;
        }
        self.is_polling = true;
        let must_read = self.must_read;
        self.must_read = false;
        let poll = move |watcher: &mut Watcher| {
            if must_read || watcher.has_stable_change() { Some(watcher.read()) } else { None }
        };
        let state = state.clone();
        Some(async move { with_watcher(&state, poll).await? })
    }

    pub fn end_poll(&mut self, reading: Option<ConfigSnapshot>) {
        self.is_polling = false;
        if reading.is_some() {
            self.to_apply = reading;
        }
    }

    /// Applies the network settings of a new reading, and queues its subscriptions to be declared. If the subscription
    /// file is invalid, returns the reading instead, for [`report`].
    pub fn apply(&mut self, state: &SupervisorState, delivery_actors: &DeliveryActors) -> Option<ConfigSnapshot> {
        let reading = self.to_apply.take()?;
        apply_network(state, delivery_actors, &reading);
        self.to_declare = None;
        self.to_report = None;
        if !reading.problems.0.is_empty() {
            return Some(reading);
        }
        self.to_declare = Some(reading);
        None
    }

    /// Returns what must be written to the database. It stays queued until [`Self::note_declared`], so a write that
    /// fails is tried again.
    pub fn next_declaration(&self) -> Option<Declaration> {
        let ConfigSnapshot { file, detached, .. } = self.to_declare.as_ref()?;
        Some(Declaration { file: file.clone(), detached: detached.clone() })
    }

    /// Records that the queued declaration was written, or was rejected because of `problems`.
    pub fn note_declared(&mut self, problems: Problems) {
        self.to_report = self.to_declare.take().map(|reading| ConfigSnapshot { problems, ..reading });
    }

    /// Returns the declared reading that waits for [`report`].
    pub fn take_unreported(&mut self) -> Option<ConfigSnapshot> {
        self.to_report.take()
    }
}

/// Runs `work` on a blocking thread, and propagates its panic. The watcher's lock is fair, so calls run in order.
async fn with_watcher<T: Send + 'static>(
    state: &SupervisorState,
    work: impl FnOnce(&mut Watcher) -> T + Send + 'static,
) -> Option<T> {
    let mut watcher = state.watcher.clone().lock_owned().await;
    match spawn_blocking(move || work(&mut watcher)).await {
        Ok(result) => Some(result),
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => None,
    }
}

/// Applies the allow-lists, the CA certificates and the proxy, if they have changed.
fn apply_network(state: &SupervisorState, delivery_actors: &DeliveryActors, reading: &ConfigSnapshot) {
    if let Ok(network) = &reading.network
        && *network != state.system().network()
    {
        *state.system().network.write().unwrap_or_else(PoisonError::into_inner) = network.clone();
        delivery_actors.reload(|_| true);
    }
}

/// Reports a reload's result to the log and `/healthz` at once. The returned future writes it to `worker.json`.
pub fn report(state: &Rc<SupervisorState>, reading: ConfigSnapshot) -> impl Future<Output = ()> + use<> {
    let problems = reading.all_problems();
    let state = state.clone();
    let reason = (!problems.0.is_empty()).then(|| problems.to_string());
    state.system().health.mark_if(&mut state.marks.borrow_mut().configuration, Problem::Configuration, reason.as_ref());
    match &reason {
        Some(reason) => tracing::error!(code = "webhook.reload_failed", reason),
        None => tracing::info!(code = "webhook.reloaded", subscriptions = reading.file.entries.len()),
    }
    async move { _ = with_watcher(&state, move |watcher| watcher.report(reading.summary, reason)).await }
}

pub async fn report_start(state: &SupervisorState) {
    let summary = state.first_summary.clone();
    with_watcher(state, move |watcher| watcher.report(summary, None)).await;
}
