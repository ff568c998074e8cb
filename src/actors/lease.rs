//! A request starts only while the worker's lease outlasts that request's deadline, by this
//! machine's monotonic clock. So two workers never have requests for the same subscription in flight.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::attempt::REQUEST_DEADLINE;
use crate::store::leases::LEASE;

/// For saving the outcome, and for clocks that run at different speeds.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lease {
    /// When the last heartbeat that got through was sent.
    renewed_at: Cell<Option<Instant>>,
    renewed: Notify,
    /// The database may be a copy. Every request needs a deadline from here, so none can start.
    held: Cell<bool>,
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

    /// The deadline of a request that starts now. Returns `None` if the lease would end before that.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = Instant::now() + REQUEST_DEADLINE;
        self.renewed_at.get().filter(|at| !self.held.get() && deadline + MARGIN <= *at + LEASE).map(|_| deadline)
    }

    pub async fn until_first_renewed(&self) {
        while self.renewed_at.get().is_none() {
            self.renewed.notified().await;
        }
    }

    pub async fn until_valid(&self) {
        while self.deadline().is_none() {
            self.renewed.notified().await;
        }
    }
}
