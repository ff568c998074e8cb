//! Waiting for a result that another worker or request writes to the database.

use std::time::{Duration, Instant};

use super::error::Result;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_millis(200);

/// Calls `check` at growing intervals until it returns a value. Returns `None` if `timeout` passes first.
pub(super) async fn poll<T>(timeout: Duration, check: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    while began.elapsed() < timeout {
        if let Some(value) = check().await? {
            return Ok(Some(value));
        }
        tokio::time::sleep((began.elapsed() / 4).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
    }
    Ok(None)
}
