//! What the repositories share on a worker: the actors' thread, memory, requests, idle sockets, database connections
//! and the log. A repository that has used up a share waits. It never takes from another.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::sleep_until;

use crate::actors::trouble::Trouble;
use crate::model::debt::Debt;
use crate::model::names::Repository;
use crate::model::schedule::Permit;
use crate::model::shares::{Account, Claim, Room, Shares};
use crate::store::{Conn, Pool};

/// For the events that are in memory, and the bodies of requests.
const MEMORY_BYTES: usize = 160 << 20;
/// Of requests, and also of idle connections. Each takes some 30 KiB, and neither more than a third of the file descriptors.
const MAX_SOCKETS: usize = 8192;
/// While others have work too, a repository gets this part of the time. It is less than half, since its work also
/// costs the database, and a subscription that sends one request at a time loses more than the time that it waits.
const TIME_SHARE: f64 = 0.4;
/// Timers are too coarse for shorter rests.
const TIME_CREDIT: Duration = Duration::from_millis(4);
/// Another repository counts as having work for this long after it last ran.
const RECENTLY: Duration = Duration::from_millis(10);
/// Of a pool's three connections.
const STATEMENTS_AT_ONCE: u32 = 2;
const LOG_BURST: u32 = 200;
const LOG_INTERVAL: Duration = Duration::from_millis(100);

pub struct WorkerShares {
    memory: Arc<Shares>,
    requests: Arc<Shares>,
    idle_sockets: Arc<Shares>,
    repositories: RefCell<HashMap<Repository, Weak<RepositoryShare>>>,
    /// The repositories that wait for a request, each once.
    waiting: RefCell<VecDeque<(Account, oneshot::Sender<RequestSlot>)>>,
    /// The address of the share that ran last and when, and when another one last did.
    last_run: Cell<Option<(usize, Instant)>>,
    run_before: Cell<Option<Instant>>,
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
            run_before: Cell::default(),
        })
    }

    pub fn of(self: &Rc<Self>, repository: &Repository) -> Rc<RepositoryShare> {
        let mut repositories = self.repositories.borrow_mut();
        repositories.get(repository).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Rc::new(RepositoryShare {
                worker: self.clone(),
                repository: repository.clone(),
                memory: self.memory.account(),
                requests: self.requests.account(),
                idle_sockets: self.idle_sockets.account(),
                time: Cell::default(),
                log: Cell::default(),
                line: Mutex::new(()),
                large_read: Mutex::new(()),
                statements: Semaphore::new(STATEMENTS_AT_ONCE as usize),
            });
            repositories.insert(repository.clone(), Rc::downgrade(&share));
            share
        })
    }

    fn slot_for(self: &Rc<Self>, account: &Account) -> RequestSlot {
        RequestSlot { claim: Some(account.claim(1)), worker: self.clone() }
    }

    /// Gives requests to the waiting repositories in turn. A slot that ends may leave room for more than one.
    fn serve_the_waiting(self: &Rc<Self>) {
        let mut waiting = self.waiting.borrow_mut();
        for _ in 0..waiting.len() {
            let Some((account, reply)) = waiting.pop_front_if(|_| !self.requests.is_exhausted()) else { return };
            match account.room() {
                _ if reply.is_closed() => {}
                Room::None => waiting.push_back((account, reply)),
                _ => _ = reply.send(self.slot_for(&account)),
            }
        }
    }
}

/// The right to have one request out.
pub struct RequestSlot {
    claim: Option<Claim>,
    worker: Rc<WorkerShares>,
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        self.claim = None;
        self.worker.serve_the_waiting();
    }
}

pub struct RepositoryShare {
    worker: Rc<WorkerShares>,
    repository: Repository,
    pub memory: Account,
    requests: Account,
    pub idle_sockets: Account,
    time: Cell<Debt>,
    log: Cell<Debt>,
    /// Its subscriptions wait here in turn, so that thousands do not all wake for one slot.
    line: Mutex<()>,
    statements: Semaphore,
    /// Held for a read that cannot be made small, so that its size is known before the next one begins.
    pub large_read: Mutex<()>,
}

impl Drop for RepositoryShare {
    fn drop(&mut self) {
        self.worker.repositories.borrow_mut().remove(&self.repository);
    }
}

impl RepositoryShare {
    pub fn permit(&self, now: Instant) -> Permit {
        match (self.requests.room(), self.memory.room()) {
            _ if self.time.get().wait_until(TIME_CREDIT, now).is_some() => Permit::Wait,
            (Room::None, _) => Permit::Wait,
            (Room::Plenty, Room::Plenty) => Permit::Send,
            // Sending is how memory becomes free, so it never waits for that. Reading does.
            _ => Permit::Sparing,
        }
    }

    pub fn take_slot(&self) -> RequestSlot {
        self.worker.slot_for(&self.requests)
    }

    /// Follows [`Permit::Wait`].
    pub async fn wait_for_slot(&self) -> Option<RequestSlot> {
        let _first_in_line = self.line.lock().await;
        while let Some(until) = self.time.get().wait_until(TIME_CREDIT, Instant::now()) {
            sleep_until(until.into()).await;
        }
        if self.requests.room() > Room::None {
            return Some(self.take_slot());
        }
        let (reply, slot) = oneshot::channel();
        self.worker.waiting.borrow_mut().push_back((self.requests.clone(), reply));
        slot.await.ok()
    }

    /// The repository has had this much of the thread, or of the database. It is free while no other has work.
    pub fn charge(&self, time: Duration, now: Instant) {
        let (worker, address) = (&self.worker, std::ptr::from_ref(self).addr());
        if let Some((_, at)) = worker.last_run.replace(Some((address, now))).filter(|(last, _)| *last != address) {
            worker.run_before.set(Some(at));
        }
        if worker.run_before.get().is_some_and(|at| now.duration_since(at) < RECENTLY + time) {
            let mut debt = self.time.get();
            debt.add(time.div_f64(TIME_SHARE), now);
            self.time.set(debt);
        }
    }

    /// Runs statements that serve this repository alone.
    pub async fn use_database<T>(
        &self,
        pool: &Pool,
        work: impl AsyncFnOnce(&mut Conn) -> Result<T, Trouble>,
    ) -> Result<T, Trouble> {
        let _turn = self.statements.acquire().await;
        let (mut conn, began) = (pool.get().await?, Instant::now());
        work(&mut conn).await.inspect(|_| self.charge_statement(began.elapsed()))
    }

    /// A statement has held a connection for this long. Most of that may be the network, or a lock.
    pub fn charge_statement(&self, time: Duration) {
        self.charge((time / STATEMENTS_AT_ONCE).min(10 * TIME_CREDIT), Instant::now());
    }

    /// Whether a line about a tenant's attempt may be logged.
    pub fn may_log(&self, now: Instant) -> bool {
        let mut debt = self.log.get();
        let is_allowed = debt.allows(LOG_BURST, LOG_INTERVAL, now);
        self.log.set(debt);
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
        let ([busy, quiet], start, step) = (two_repositories(1000), Instant::now(), Duration::from_millis(1));
        let steps_taken = |from: u32, has_neighbour: bool| {
            let times = (from..from + 1000).map(|number| start + step * number);
            let turns = times.inspect(|now| _ = has_neighbour.then(|| quiet.charge(step / 100, *now)));
            turns.filter(|now| busy.permit(*now) == Permit::Send).inspect(|now| busy.charge(step, *now)).count()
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
        let (mut greedy_s, mut modest_s) = (take_all(&greedy), take_all(&modest));
        assert_eq!((greedy_s.len(), modest_s.len()), (4, 2));
        let (mut greedy_waits, mut modest_waits) = (Box::pin(greedy.wait_for_slot()), Box::pin(modest.wait_for_slot()));
        assert!((&mut greedy_waits).now_or_never().is_none() && (&mut modest_waits).now_or_never().is_none());
        drop((greedy_s.pop(), modest_s.pop()));
        let granted = modest_waits.now_or_never();
        assert!(granted.is_some() && (&mut greedy_waits).now_or_never().is_none());
        drop(greedy_s);
        assert!(greedy_waits.now_or_never().is_some());
    }
}
