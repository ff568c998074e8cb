//! The queue between the threads that log and the thread that writes, so that logging never blocks on the output.
//!
//! tracing-appender's queue would not do: when it is full, it drops an alert as readily as any other line.

use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The queue's capacity. A worker that starts with 100,000 subscriptions logs 13 MB at once.
const MAX_BYTES: usize = 16 << 20;

/// When the output does not keep up, lines of lower importance are dropped first.
#[derive(Clone, Copy)]
pub enum Importance {
    Info,
    Warning,
    Error,
    Alert,
}

impl Importance {
    /// Returns the number of queued bytes at which lines of this importance are dropped.
    fn limit(self) -> usize {
        let sixteenths = match self {
            Self::Info => 10,
            Self::Warning => 12,
            Self::Error => 13,
            Self::Alert => 16,
        };
        MAX_BYTES / 16 * sixteenths
    }
}

struct State {
    waiting: String,
    /// The total bytes ever queued. `written` counts how many of them have been written.
    queued: u64,
    written: u64,
    dropped_lines: u64,
}

pub struct Queue {
    state: Mutex<State>,
    has_lines: Condvar,
    has_written: Condvar,
}

impl Queue {
    pub const fn new() -> Self {
        let state = State { waiting: String::new(), queued: 0, written: 0, dropped_lines: 0 };
        Self { state: Mutex::new(state), has_lines: Condvar::new(), has_written: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, line: &str, importance: Importance) {
        let mut state = self.state();
        if state.queued - state.written >= importance.limit() as u64 {
            state.dropped_lines += 1;
            return;
        }
        if state.waiting.is_empty() {
            self.has_lines.notify_one();
        }
        state.waiting.push_str(line);
        state.queued += line.len() as u64;
    }

    pub fn count_dropped(&self) {
        self.state().dropped_lines += 1;
    }

    pub fn dropped_lines(&self) -> u64 {
        self.state().dropped_lines
    }

    /// Waits up to `timeout` for lines, and writes all that are queued.
    pub fn write_to(&self, output: &mut impl Write, timeout: Duration) {
        let waited = self.has_lines.wait_timeout_while(self.state(), timeout, |state| state.waiting.is_empty());
        let text = std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0.waiting);
        // A closed output must not stop the worker.
        _ = output.write_all(text.as_bytes());
        self.state().written += text.len() as u64;
        self.has_written.notify_all();
    }

    /// Waits up to `timeout` until the lines queued so far are written.
    pub fn flush(&self, timeout: Duration) {
        let state = self.state();
        let queued = state.queued;
        drop(self.has_written.wait_timeout_while(state, timeout, |state| state.written < queued));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn while_nobody_reads_alerts_are_the_last_to_go_and_each_lost_line_is_counted() {
        let queue = Queue::new();
        let mut output = Vec::new();
        let levels =
            [(Importance::Info, "i"), (Importance::Warning, "w"), (Importance::Error, "e"), (Importance::Alert, "a")];
        for (importance, letter) in levels {
            for _ in 0..20 {
                queue.push(&letter.repeat(MAX_BYTES / 16), importance);
            }
        }
        queue.write_to(&mut output, Duration::ZERO);
        assert_eq!(Vec::from_iter(output.iter().step_by(MAX_BYTES / 16).copied()), b"iiiiiiiiiiwweaaa");
        assert_eq!(queue.dropped_lines(), 80 - 16);
        queue.push("i", Importance::Info);
        assert_eq!(queue.dropped_lines(), 80 - 16);
    }
}
