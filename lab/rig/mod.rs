//! The real parts that the tools are made of. Everything listens on loopback.

pub mod api;
pub mod postgres;
pub mod relay;
pub mod scratch;
pub mod signature;
pub mod wire;
pub mod worker;

use std::time::{Duration, Instant};

use anyhow::ensure;

/// Only something that is stuck takes this long, also on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn wait_until(what: &str, mut done: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let began = Instant::now();
    while !done().await? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
