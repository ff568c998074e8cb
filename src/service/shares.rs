//! Limits each caller's share of the API: concurrent calls, database connections and time, and memory for request and
//! response bodies.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep_until, timeout};

use super::error::{Code, Error, Result};
use crate::model::leaky_bucket::LeakyBucket;
use crate::model::names::Repository;
use crate::model::shares::{Account, Headroom, Shares};
use crate::model::token::{Caller, Role, TokenHash};
use crate::store::{Conn, Pool};

/// The memory for request bodies. Responses that clients have not read yet get the same amount again.
const MEMORY_BYTES: usize = 96 << 20;
/// A customer may hold a connection for a quarter of the time: each use is charged at four times its length.
const DATABASE_TIME_SHARE: u32 = 4;
/// How much charged time a customer may owe before its calls wait. This allows a short burst.
const DATABASE_TIME_CREDIT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// A customer may cause this many requests to receivers at once, and then one in each interval.
const SEND_BURST: u32 = 20;
const SEND_INTERVAL: Duration = Duration::from_secs(1);
/// The same for changes to subscriptions.
const CHANGE_BURST: u32 = 100;
const CHANGE_INTERVAL: Duration = Duration::from_millis(200);

struct Limits {
    calls: usize,
    /// How many of the five connections in the API's pool the caller may hold at once.
    connections: usize,
}

const CUSTOMER_LIMITS: Limits = Limits { calls: 64, connections: 2 };
const OPERATOR_LIMITS: Limits = Limits { calls: 768, connections: 4 };

/// Identifies a share. All tokens and sign-ins with the same repository and role have one share together, so creating
/// more tokens gains nothing.
#[derive(PartialEq, Eq, Hash)]
enum ShareKey {
    Repository(Repository, Role),
    Token(TokenHash),
}

/// Which of a customer's two rate limits a call counts toward.
#[derive(Clone, Copy)]
pub enum Cost {
    /// The call causes a request to the receiver.
    Send,
    /// The call only changes the subscription.
    Change,
}

#[derive(Default)]
struct RateLimits {
    sends: LeakyBucket,
    changes: LeakyBucket,
    database_time: LeakyBucket,
}

/// One caller's limits and current usage.
pub struct CallerShare {
    /// Identifies the caller. It stays the same if the share is evicted and created again.
    pub id: u64,
    pub uploads: Account,
    pub responses: Account,
    is_customer: bool,
    calls: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    rate_limits: Mutex<RateLimits>,
}

pub struct CallerShares {
    uploads: Arc<Shares>,
    responses: Arc<Shares>,
    by_key: Mutex<HashMap<ShareKey, Arc<CallerShare>>>,
}

/// Removes the entries that are not needed, but only when the map is full, so that the cost is amortized over inserts.
pub(super) fn prune_if_full<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, is_needed: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| is_needed(value));
        map.reserve(map.len());
    }
}

impl CallerShares {
    pub fn new() -> Self {
        Self { uploads: Shares::new(MEMORY_BYTES), responses: Shares::new(MEMORY_BYTES), by_key: Mutex::default() }
    }

    pub fn of(&self, caller: &Caller, token: TokenHash) -> Arc<CallerShare> {
        let key =
            caller.repository.clone().map_or(ShareKey::Token(token), |own| ShareKey::Repository(own, caller.role));
        let mut by_key = self.by_key.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(share) = by_key.get(&key) {
            return share.clone();
        }
        prune_if_full(&mut by_key, |share| Arc::strong_count(share) > 1 || share.has_usage());
        let is_customer = caller.repository.is_some() && caller.role != Role::Publish;
        let Limits { calls, connections } = if is_customer { CUSTOMER_LIMITS } else { OPERATOR_LIMITS };
        let share = CallerShare {
            id: by_key.hasher().hash_one(&key),
            uploads: self.uploads.account(),
            responses: self.responses.account(),
            is_customer,
            calls: Semaphore::new(calls).into(),
            connections: Semaphore::new(connections).into(),
            rate_limits: Mutex::default(),
        };
        by_key.entry(key).or_insert(Arc::new(share)).clone()
    }
}

impl CallerShare {
    fn rate_limits(&self) -> MutexGuard<'_, RateLimits> {
        self.rate_limits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_usage(&self) -> bool {
        let RateLimits { sends, changes, database_time } = *self.rate_limits();
        self.responses.held() > 0
            || ![sends, changes, database_time].iter().all(|bucket| bucket.is_paid(Instant::now()))
    }

    /// Counts a call as in progress until the returned permit is dropped.
    pub(super) fn begin_call(&self) -> Result<OwnedSemaphorePermit> {
        let code = if self.is_customer { Code::RateLimited } else { Code::Unavailable };
        self.calls
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::new(code, "too many of your calls are in progress; try again"))
    }

    /// Applies a customer's rate limits. They keep one customer from flooding a receiver, or from monopolizing the lock
    /// that all changes take.
    pub(super) fn charge(&self, cost: Cost) -> Result<()> {
        if !self.is_customer {
            return Ok(());
        }
        let is_allowed = match cost {
            Cost::Send => self.rate_limits().sends.allows(SEND_BURST, SEND_INTERVAL, Instant::now()),
            Cost::Change => self.rate_limits().changes.allows(CHANGE_BURST, CHANGE_INTERVAL, Instant::now()),
        };
        if !is_allowed {
            return Err(Error::new(Code::RateLimited, "too many calls of this kind; try again in a second"));
        }
        Ok(())
    }

    /// Takes a database connection once the caller's share allows it. The error is `unavailable` and not
    /// `rate_limited`, because an earlier step of the call may already have taken effect.
    pub(super) async fn connection(self: &Arc<Self>, pool: &Pool) -> Result<Conn> {
        let acquire = async {
            let permit = self.connections.clone().acquire_owned().await.ok()?;
            let rest = self.rate_limits().database_time.wait_until(DATABASE_TIME_CREDIT, Instant::now());
            if let Some(until) = rest {
                sleep_until(until.into()).await;
            }
            Some(permit)
        };
        let busy = || Error::new(Code::Unavailable, "your other calls are keeping the database busy; try again");
        let permit = timeout(CONNECTION_TIMEOUT, acquire).await.ok().flatten().ok_or_else(busy)?;
        if self.responses.held() > 0 && self.responses.headroom() == Headroom::None {
            return Err(Error::new(
                Code::Unavailable,
                "too many responses to your calls have not been read; try again",
            ));
        }
        let conn = pool.get().await?;
        Ok(conn.keeping(ConnectionUse { share: self.clone(), began: Instant::now(), _permit: permit }))
    }
}

/// Held with a connection. When dropped, it charges a customer for the time that the connection was in use.
struct ConnectionUse {
    share: Arc<CallerShare>,
    began: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Drop for ConnectionUse {
    fn drop(&mut self) {
        if self.share.is_customer {
            // The charge is capped, so that a long wait for a lock or during an outage does not lock the customer out
            // afterwards.
            let cost = (self.began.elapsed() * DATABASE_TIME_SHARE).min(DATABASE_TIME_CREDIT);
            self.share.rate_limits().database_time.add(cost, Instant::now());
        }
    }
}
