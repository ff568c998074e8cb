//! Copies the sequencer's [`Checkpoint`] to the root, for the worker that starts there next.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::state::SupervisorState;
use crate::model::history::Checkpoint;
use crate::store::history;

/// Each write waits for the disk, which the private database shares. A restore goes unnoticed only if its backup is
/// newer than the last checkpoint, so at most this much older than a worker's crash.
const INTERVAL: Duration = Duration::from_secs(5);
/// A database that is down must not delay a shutdown. The checkpoint then keeps its earlier event.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn save_regularly(state: Rc<SupervisorState>) {
    let mut saved: Option<Checkpoint> = None;
    loop {
        sleep(INTERVAL).await;
        let latest = state.system().checkpoint();
        if latest != saved {
            save(&state).await;
            saved = latest;
        }
    }
}

pub async fn save(state: &SupervisorState) {
    let (root, system) = (state.root.clone(), state.system());
    // A copy that is on hold has the original's installation id, and must not replace the original's checkpoint.
    let Some(mut checkpoint) = system.checkpoint().filter(|_| !system.is_held()) else { return };
    let last_event = async { history::last_event(&mut system.pools.shared.get().await?).await };
    checkpoint.last_event = timeout(QUERY_TIMEOUT, last_event).await.ok().and_then(Result::ok).flatten();
    if let Ok(Err(error)) = spawn_blocking(move || root.remember_checkpoint(checkpoint)).await {
        tracing::warn!(code = "worker.root_unwritable", reason = format!("{error:#}"));
    }
}
