//! Waiting for something to happen. Nothing here measures speed: the limit only ends a hang.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use rig::wait::WAIT_LIMIT;

/// Calls `ask` until it returns a value. The pauses grow, so that long waits leave the cores to other tests.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < WAIT_LIMIT, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A list that other threads append to, and that a test can wait on.
#[derive(Clone)]
pub struct Journal<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Journal<T> {
    pub fn push(&self, entry: T) {
        self.entries().push(entry);
        self.0.1.notify_all();
    }

    pub fn entries(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `find` returns a value for the entries so far. Returns `None` if that takes [`WAIT_LIMIT`].
    pub fn wait<R>(&self, mut find: impl FnMut(&[T]) -> Option<R>) -> Option<R> {
        let deadline = Instant::now() + WAIT_LIMIT;
        let mut entries = self.entries();
        loop {
            if let Some(found) = find(&entries) {
                return Some(found);
            }
            let left = deadline.checked_duration_since(Instant::now())?;
            entries = self.0.1.wait_timeout(entries, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
