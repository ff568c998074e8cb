//! The async runtime behind the tests' blocking calls.

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// Runs the receivers, the proxies, the name servers and the database connections.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Runs one of the rig's async functions to its end, and fails the test with its error.
#[track_caller]
pub fn block_on<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> T {
    match RUNTIME.block_on(work) {
        Ok(value) => value,
        Err(error) => panic!("{:#}", error.into()),
    }
}
