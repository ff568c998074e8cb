//! What callers share: calls in progress, the database's connections and time, and memory for what they send and are sent.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep_until, timeout};

use super::error::{Code, Error, Result};
use crate::model::debt::Debt;
use crate::model::names::Repository;
use crate::model::shares::{Account, Room, Shares};
use crate::model::token::{Caller, Role, TokenHash};
use crate::store::{Conn, Pool};

/// For the bodies of calls, and again for the answers that have not been read yet.
const MEMORY_BYTES: usize = 96 << 20;
/// A customer has a connection for a quarter of the time, after so much of it at once.
const DATABASE_TIME_SHARE: u32 = 4;
const DATABASE_TIME_CREDIT: Duration = Duration::from_secs(2);
const TURN_PATIENCE: Duration = Duration::from_secs(5);

struct Limits {
    calls: usize,
    /// Of the API's five.
    connections: usize,
}

const OF_CUSTOMER: Limits = Limits { calls: 64, connections: 2 };
const OF_OPERATOR: Limits = Limits { calls: 768, connections: 4 };

/// Who has a share. A repository's tokens and sign-ins of one role have one together, however many there are.
#[derive(PartialEq, Eq, Hash)]
enum Party {
    Repository(Repository, Role),
    Token(TokenHash),
}

/// What a call on a subscription counts as for a tenant.
#[derive(Clone, Copy)]
pub enum Cost {
    /// It causes a request.
    Send,
    Change,
}

#[derive(Default)]
struct Debts {
    sends: Debt,
    changes: Debt,
    database_time: Debt,
}

pub struct CallerShare {
    /// Tells it from the others, also after it was forgotten and made again.
    pub id: u64,
    pub uploads: Account,
    pub answers: Account,
    is_of_customer: bool,
    calls: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    debts: Mutex<Debts>,
}

pub struct CallerShares {
    uploads: Arc<Shares>,
    answers: Arc<Shares>,
    parties: Mutex<HashMap<Party, Arc<CallerShare>>>,
}

/// Drops the entries that are not needed, when the map would otherwise have to grow. So that costs little for each entry.
pub(super) fn make_room<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, is_needed: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| is_needed(value));
        map.reserve(map.len());
    }
}

impl CallerShares {
    pub fn new() -> Self {
        Self { uploads: Shares::new(MEMORY_BYTES), answers: Shares::new(MEMORY_BYTES), parties: Mutex::default() }
    }

    pub fn of(&self, caller: &Caller, token: TokenHash) -> Arc<CallerShare> {
        let party = caller.repository.clone().map_or(Party::Token(token), |own| Party::Repository(own, caller.role));
        let mut parties = self.parties.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(share) = parties.get(&party) {
            return share.clone();
        }
        make_room(&mut parties, |share| Arc::strong_count(share) > 1 || share.owes_anything());
        let is_of_customer = caller.repository.is_some() && caller.role != Role::Publish;
        let Limits { calls, connections } = if is_of_customer { OF_CUSTOMER } else { OF_OPERATOR };
        let share = CallerShare {
            id: parties.hasher().hash_one(&party),
            uploads: self.uploads.account(),
            answers: self.answers.account(),
            is_of_customer,
            calls: Semaphore::new(calls).into(),
            connections: Semaphore::new(connections).into(),
            debts: Mutex::default(),
        };
        parties.entry(party).or_insert(Arc::new(share)).clone()
    }
}

impl CallerShare {
    fn debts(&self) -> MutexGuard<'_, Debts> {
        self.debts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn owes_anything(&self) -> bool {
        let Debts { sends, changes, database_time } = *self.debts();
        self.answers.held() > 0 || ![sends, changes, database_time].iter().all(|debt| debt.is_paid(Instant::now()))
    }

    /// The call is in progress until this is dropped.
    pub(super) fn begin_call(&self) -> Result<OwnedSemaphorePermit> {
        let code = if self.is_of_customer { Code::RateLimited } else { Code::Unavailable };
        self.calls
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::new(code, "too many of your calls are in progress; try again"))
    }

    /// Keeps one tenant from flooding a receiver, or the changes that all wait for.
    pub(super) fn pay(&self, cost: Cost) -> Result<()> {
        let is_allowed = !self.is_of_customer
            || match cost {
                Cost::Send => self.debts().sends.allows(20, Duration::from_secs(1), Instant::now()),
                Cost::Change => self.debts().changes.allows(100, Duration::from_millis(200), Instant::now()),
            };
        is_allowed
            .then_some(())
            .ok_or_else(|| Error::new(Code::RateLimited, "too many calls of this kind; try again in a second"))
    }

    /// Waits for its turn. A refusal is `unavailable`, since an earlier step of the call may have taken effect.
    pub(super) async fn connection(self: &Arc<Self>, pool: &Pool) -> Result<Conn> {
        let turn = async {
            let permit = self.connections.clone().acquire_owned().await.ok()?;
            let rest = self.debts().database_time.wait_until(DATABASE_TIME_CREDIT, Instant::now());
            if let Some(until) = rest {
                sleep_until(until.into()).await;
            }
            Some(permit)
        };
        let busy = || Error::new(Code::Unavailable, "your other calls are keeping the database busy; try again");
        let permit = timeout(TURN_PATIENCE, turn).await.ok().flatten().ok_or_else(busy)?;
        if self.answers.held() > 0 && self.answers.room() == Room::None {
            return Err(Error::new(Code::Unavailable, "too many answers to your calls have not been read; try again"));
        }
        let conn = pool.get().await?;
        Ok(conn.keeping(Turn { share: self.clone(), began: Instant::now(), _permit: permit }))
    }
}

struct Turn {
    share: Arc<CallerShare>,
    began: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.share.is_of_customer {
            // A wait for a lock, or for a database that is away, must not shut the customer out afterwards.
            let cost = (self.began.elapsed() * DATABASE_TIME_SHARE).min(DATABASE_TIME_CREDIT);
            self.share.debts().database_time.add(cost, Instant::now());
        }
    }
}
