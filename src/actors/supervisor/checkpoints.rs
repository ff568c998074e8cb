//! Copies the sequencer's [`Checkpoint`] to the root, for the worker that starts there next.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::state::SupervisorState;
use crate::model::cluster::continuity::Checkpoint;
use crate::store::cluster::continuity;

/// Each write waits for the disk, which the private database shares. Only for that database does anything rest on how
/// fresh a checkpoint is: any other's sequences jump after a worker's crash and a restart.
const INTERVAL: Duration = Duration::from_secs(5);
/// A database that is down must not delay a shutdown. The checkpoint then keeps its earlier event.
const QUERY_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn save_regularly(state: Rc<SupervisorState>) {
    let mut saved: Option<Checkpoint> = None;
    loop {
        sleep(INTERVAL).await;
        let latest = state.system().checkpoint();
        if latest != saved {
            save(&state, false).await;
            saved = latest;
        }
    }
}

/// `has_stopped` says that this worker will assign no more sequences.
pub async fn save(state: &SupervisorState, has_stopped: bool) {
    let root = state.root.clone();
    let system = state.system();
    let Some((continuity, mut checkpoint)) = system.continuity().zip(system.checkpoint()) else { return };
    // A database under a copy hold has the original's installation id, and must not replace the original's checkpoint.
    if continuity.copy_hold {
        return;
    }
    let complete = async {
        let conn = &mut system.pools.shared.get().await?;
        if has_stopped {
            continuity::finalize(conn, &continuity.server_start, &mut checkpoint).await?;
        }
        continuity::last_event(conn).await
    };
    let last_event = timeout(QUERY_TIMEOUT, complete).await;
    checkpoint.last_event = last_event.ok().and_then(Result::ok).flatten();
    if let Ok(Err(error)) = spawn_blocking(move || root.remember_checkpoint(checkpoint)).await {
        tracing::warn!(code = "worker.root_unwritable", reason = format!("{error:#}"));
    }
}
