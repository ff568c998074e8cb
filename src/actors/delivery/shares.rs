//! Divides a worker's resources fairly among repositories: time on the actors' thread, memory, concurrent requests,
//! idle sockets, database connections and log lines. A repository that has used up its share waits, and never takes
//! from another.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Semaphore, SemaphorePermit, oneshot};
use tokio::time::sleep_until;

use crate::actors::error::WorkerError;
use crate::model::leaky_bucket::LeakyBucket;
use crate::model::names::Repository;
use crate::model::shares::{Account, Claim, Headroom, Shares};
use crate::schedule::Permit;
use crate::store::{Conn, Pool};

/// The memory budget for loaded events and request bodies.
const MEMORY_BYTES: usize = 160 << 20;
/// The limit on concurrent requests, and separately on idle connections. A socket takes about 30 KiB. Each kind is also
/// limited to a third of the file descriptors.
const MAX_SOCKETS: usize = 8192;
/// The fraction of the time that a repository gets while others have work too. It is below half because its work also
/// loads the database, and because a subscription that sends one request at a time loses more than the time that it
/// waits.
const TIME_SHARE: f64 = 0.4;
/// How far a repository may overrun its time share before it must pause. Timers are too coarse for shorter pauses.
const TIME_CREDIT: Duration = Duration::from_millis(4);
/// Another repository counts as having work for this long after it last ran.
const ACTIVE_WINDOW: Duration = Duration::from_millis(10);
/// How many of a pool's three connections one repository may use at once.
const STATEMENTS_AT_ONCE: u32 = 2;
/// The most that one statement is charged. A longer one has mostly waited for the network or for a lock.
const MAX_STATEMENT_CHARGE: Duration = TIME_CREDIT.saturating_mul(10);
const LOG_BURST: u32 = 200;
const LOG_INTERVAL: Duration = Duration::from_millis(100);

pub struct WorkerShares {
    memory: Arc<Shares>,
    requests: Arc<Shares>,
    idle_sockets: Arc<Shares>,
    repositories: RefCell<HashMap<Repository, Weak<RepositoryShare>>>,
    /// The repositories that are waiting for a request slot. Each appears at most once.
    waiting: RefCell<VecDeque<(Account, oneshot::Sender<RequestSlot>)>>,
    /// The memory address of the [`RepositoryShare`] that ran last, and when it ran.
    last_run: Cell<Option<(usize, Instant)>>,
    /// When a repository other than that one last ran.
    other_ran_at: Cell<Option<Instant>>,
}

impl WorkerShares {
    pub fn new(file_descriptors: usize) -> Rc<Self> {
        let sockets = (file_descriptors / 3).min(MAX_SOCKETS);
        Rc::new(Self {
            memory: Shares::new(MEMORY_BYTES),
            requests: Shares::new(sockets),
            idle_sockets: Shares::new(sockets),
            repositories: RefCell::default(),
            waiting: RefCell::default(),
            last_run: Cell::default(),
            other_ran_at: Cell::default(),
        })
    }

    pub fn of(self: &Rc<Self>, repository: &Repository) -> Rc<RepositoryShare> {
        let mut repositories = self.repositories.borrow_mut();
        if let Some(share) = repositories.get(repository).and_then(Weak::upgrade) {
            return share;
        }
        let share = Rc::new(RepositoryShare {
            worker: self.clone(),
            repository: repository.clone(),
            memory: self.memory.account(),
            requests: self.requests.account(),
            idle_sockets: self.idle_sockets.account(),
            time: Cell::default(),
            log: Cell::default(),
            slot_queue: Mutex::new(()),
            large_read: Mutex::new(()),
            statements: Semaphore::new(STATEMENTS_AT_ONCE as usize),
        });
        repositories.insert(repository.clone(), Rc::downgrade(&share));
        share
    }

    fn slot_for(self: &Rc<Self>, account: &Account) -> RequestSlot {
        RequestSlot { claim: Some(account.claim(1)), worker: self.clone() }
    }

    /// Grants request slots to the waiting repositories in turn. One released slot may make room for several.
    fn grant_waiting_slots(self: &Rc<Self>) {
        let mut waiting = self.waiting.borrow_mut();
        for _ in 0..waiting.len() {
            let Some((account, reply)) = waiting.pop_front_if(|_| !self.requests.is_exhausted()) else { return };
            match account.headroom() {
                _ if reply.is_closed() => {}
                Headroom::None => waiting.push_back((account, reply)),
                _ => _ = reply.send(self.slot_for(&account)),
            }
        }
    }
}

/// A permit for one request in flight. Dropping it passes the slot on.
pub struct RequestSlot {
    claim: Option<Claim>,
    worker: Rc<WorkerShares>,
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        self.claim = None;
        self.worker.grant_waiting_slots();
    }
}

pub struct RepositoryShare {
    worker: Rc<WorkerShares>,
    repository: Repository,
    pub memory: Account,
    requests: Account,
    pub idle_sockets: Account,
    time: Cell<LeakyBucket>,
    log: Cell<LeakyBucket>,
    /// The repository's subscriptions queue on this lock for a slot, so that thousands do not all wake up for one.
    slot_queue: Mutex<()>,
    statements: Semaphore,
    /// Held during a read that cannot be split, so that its memory is charged before the next such read begins.
    pub large_read: Mutex<()>,
}

impl Drop for RepositoryShare {
    fn drop(&mut self) {
        self.worker.repositories.borrow_mut().remove(&self.repository);
    }
}

impl RepositoryShare {
    pub fn permit(&self, now: Instant) -> Permit {
        match (self.requests.headroom(), self.memory.headroom()) {
            _ if self.time.get().wait_until(TIME_CREDIT, now).is_some() => Permit::Wait,
            (Headroom::None, _) => Permit::Wait,
            (Headroom::Plenty, Headroom::Plenty) => Permit::Send,
            // Sending frees memory, so it never waits for memory. Only reading does.
            _ => Permit::Throttled,
        }
    }

    pub fn take_slot(&self) -> RequestSlot {
        self.worker.slot_for(&self.requests)
    }

    /// Waits until the repository may send again, after [`Self::permit`] returned [`Permit::Wait`].
    pub async fn wait_for_slot(&self) -> Option<RequestSlot> {
        let _first_in_line = self.slot_queue.lock().await;
        while let Some(until) = self.time.get().wait_until(TIME_CREDIT, Instant::now()) {
            sleep_until(until.into()).await;
        }
        if self.requests.headroom() > Headroom::None {
            return Some(self.take_slot());
        }
        let (reply, slot) = oneshot::channel();
        self.worker.waiting.borrow_mut().push_back((self.requests.clone(), reply));
        slot.await.ok()
    }

    /// Charges the repository for time on the thread or in the database. Nothing is charged while no other repository
    /// has work.
    pub fn charge(&self, time: Duration, now: Instant) {
        let worker = &self.worker;
        let address = std::ptr::from_ref(self).addr();
        if let Some((last, at)) = worker.last_run.get()
            && last != address
        {
            worker.other_ran_at.set(Some(at));
        }
        worker.last_run.set(Some((address, now)));
        if worker.other_ran_at.get().is_some_and(|at| now.duration_since(at) < ACTIVE_WINDOW + time) {
            let mut bucket = self.time.get();
            bucket.add(time.div_f64(TIME_SHARE), now);
            self.time.set(bucket);
        }
    }

    /// Waits until the repository may use one more connection for itself, which it may until the result is dropped.
    pub async fn database_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.statements.acquire().await.ok()
    }

    /// Runs statements that serve this repository alone.
    pub async fn use_database<T>(
        &self,
        pool: &Pool,
        work: impl AsyncFnOnce(&mut Conn) -> Result<T, WorkerError>,
    ) -> Result<T, WorkerError> {
        let _turn = self.database_turn().await;
        let mut conn = pool.get().await?;
        let began = Instant::now();
        let result = work(&mut conn).await?;
        self.charge_statement(began.elapsed());
        Ok(result)
    }

    /// Charges for a statement that held a connection for `time`.
    pub fn charge_statement(&self, time: Duration) {
        self.charge((time / STATEMENTS_AT_ONCE).min(MAX_STATEMENT_CHARGE), Instant::now());
    }

    /// Whether a line about a tenant's attempt may be logged.
    pub fn may_log(&self, now: Instant) -> bool {
        let mut bucket = self.log.get();
        let is_allowed = bucket.allows(LOG_BURST, LOG_INTERVAL, now);
        self.log.set(bucket);
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn two_repositories(file_descriptors: usize) -> [Rc<RepositoryShare>; 2] {
        let worker = WorkerShares::new(file_descriptors);
        ["a", "b"].map(|name| worker.of(&name.parse().unwrap()))
    }

    #[test]
    fn a_repository_rests_only_while_another_has_work() {
        let [busy, quiet] = two_repositories(1000);
        let start = Instant::now();
        let step = Duration::from_millis(1);
        let steps_taken = |from: u32, has_neighbour: bool| {
            let mut taken = 0;
            for number in from..from + 1000 {
                let now = start + step * number;
                if has_neighbour {
                    quiet.charge(step / 100, now);
                }
                if busy.permit(now) == Permit::Send {
                    busy.charge(step, now);
                    taken += 1;
                }
            }
            taken
        };
        assert_eq!(steps_taken(0, false), 1000);
        assert!((390..410).contains(&steps_taken(1000, true)));
        assert_eq!(quiet.permit(start + step * 2000), Permit::Send);
        assert!(steps_taken(2000, false) > 980);
    }

    #[test]
    fn a_slot_that_ends_goes_to_the_repository_that_is_below_its_share() {
        let [greedy, modest] = two_repositories(3 * 8);
        let take_all = |share: &RepositoryShare| {
            Vec::from_iter(std::iter::from_fn(|| share.wait_for_slot().now_or_never().flatten()))
        };
        let mut greedy_slots = take_all(&greedy);
        let mut modest_slots = take_all(&modest);
        assert_eq!((greedy_slots.len(), modest_slots.len()), (4, 2));
        let mut greedy_waits = Box::pin(greedy.wait_for_slot());
        let mut modest_waits = Box::pin(modest.wait_for_slot());
        assert!((&mut greedy_waits).now_or_never().is_none() && (&mut modest_waits).now_or_never().is_none());
        drop((greedy_slots.pop(), modest_slots.pop()));
        let granted = modest_waits.now_or_never();
        assert!(granted.is_some() && (&mut greedy_waits).now_or_never().is_none());
        drop(greedy_slots);
        assert!(greedy_waits.now_or_never().is_some());
    }
}
