//! A request starts only while the worker's lease outlasts the usual timeout, by this machine's monotonic clock. One
//! that takes longer is cancelled if the lease runs out. So two workers never have requests for the same subscription in flight.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::model::attempt::USUAL_TIMEOUT;
use crate::store::leases::LEASE;

/// For saving the outcome, and for clocks that run at different speeds.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lease {
    /// When the last heartbeat that got through was sent.
    renewed_at: Cell<Option<Instant>>,
    renewed: Notify,
    /// The database may be a copy, so no request may start.
    held: Cell<bool>,
    /// The latest of all requests so far.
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

    pub fn set_held(&self, held: bool) {
        self.held.set(held);
    }

    /// No request may be in flight after this.
    fn ends_at(&self) -> Option<Instant> {
        self.renewed_at.get().map(|at| at + LEASE - MARGIN)
    }

    pub fn allows_a_request(&self) -> bool {
        !self.held.get() && self.ends_at() >= Some(Instant::now() + USUAL_TIMEOUT.0)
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

    /// Runs a request that ends by itself at `deadline`. Returns `None`, and drops it, if the lease runs out before.
    pub async fn while_held<T>(&self, deadline: Instant, mut request: impl Future<Output = T> + Unpin) -> Option<T> {
        loop {
            match self.ends_at()? {
                end if end >= deadline => return Some(request.await),
                end if end <= Instant::now() => return None,
                end => {
                    if let Ok(result) = timeout_at(end, &mut request).await {
                        return Some(result);
                    }
                }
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
