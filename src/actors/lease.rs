//! The worker's view of its own lease, by this machine's monotonic clock.
//!
//! A request starts only if the lease will outlast the default timeout. A request with a longer timeout is cancelled if
//! the lease expires. So two workers never have requests for the same subscription in flight.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::model::attempt::DEFAULT_TIMEOUT;
use crate::model::cluster::silence::LEASE;

/// Requests end this long before the lease does, to leave time for saving the outcome and for clock drift.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lease {
    /// When the last successful heartbeat was sent.
    renewed_at: Cell<Option<Instant>>,
    renewed: Notify,
    /// Whether sending is on hold because the database may be a copy. No request may start then.
    copy_hold: Cell<bool>,
    /// The latest deadline of any request so far, which a shutdown waits for.
    last_deadline: Cell<Option<Instant>>,
}

impl Lease {
    pub fn renew(&self, sent_at: Instant) {
        self.renewed_at.set(Some(sent_at));
        self.renewed.notify_waiters();
    }

    pub fn end(&self) {
        self.renewed_at.set(None);
    }

    pub fn set_copy_hold(&self, copy_hold: bool) {
        self.copy_hold.set(copy_hold);
    }

    /// Returns the time after which no request may be in flight.
    fn ends_at(&self) -> Option<Instant> {
        self.renewed_at.get().map(|at| at + LEASE - MARGIN)
    }

    pub fn allows_a_request(&self) -> bool {
        !self.copy_hold.get() && self.ends_at() >= Some(Instant::now() + DEFAULT_TIMEOUT.0)
    }

    /// Returns the deadline of a request that starts now.
    pub fn begin_request(&self, timeout: Duration) -> Instant {
        let deadline = Instant::now() + timeout;
        self.last_deadline.set(self.last_deadline.get().max(Some(deadline)));
        deadline
    }

    pub fn last_deadline(&self) -> Option<Instant> {
        self.last_deadline.get()
    }

    /// Runs a request for as long as the lease lasts, and otherwise returns `None`. The lease is looked at before each
    /// step of the request, which must not go on in a worker that was frozen for longer.
    pub async fn run_while_valid<T>(&self, mut request: impl Future<Output = T> + Unpin) -> Option<T> {
        let valid_until = || self.ends_at().filter(|end| *end > Instant::now());
        loop {
            let step = poll_fn(|task| match valid_until() {
                Some(_) => request.poll_unpin(task).map(Some),
                None => Poll::Ready(None),
            });
            if let Ok(result) = timeout_at(valid_until()?, step).await {
                return result;
            }
        }
    }

    pub async fn until_first_renewed(&self) {
        while self.renewed_at.get().is_none() {
            self.renewed.notified().await;
        }
    }

    pub async fn until_valid(&self) {
        while !self.allows_a_request() {
            self.renewed.notified().await;
        }
    }
}
