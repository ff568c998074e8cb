//! Waiting for a condition, with a limit that ends a hang.

use std::time::{Duration, Instant};

use anyhow::ensure;

/// The limit of every wait. Only something that is stuck takes this long, even on a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Calls `done` every 10 ms until it returns true. `what` completes the error "gave up waiting for ...".
pub async fn wait_until(what: &str, mut done: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let began = Instant::now();
    while !done().await? {
        ensure!(began.elapsed() < WAIT_LIMIT, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
