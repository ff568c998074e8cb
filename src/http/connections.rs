//! Limits the number of open connections. At the limit, each new connection evicts an old one, so that no client has to
//! wait for another's idle connections to time out.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::Shutdown;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use actix_web::dev::Extensions;
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;

/// The caller id of a connection that has neither authenticated nor finished a request.
const NEW: u64 = 0;
/// The caller id of a connection that has finished a request without authenticating.
const ANONYMOUS: u64 = 1;
/// A new connection that has not authenticated within this time counts as anonymous.
const AUTHENTICATION_GRACE_MS: u64 = 1000;
/// A client that reads nothing of a response for this long is disconnected, which frees the response's memory.
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

pub struct Connections {
    limit: usize,
    began: Instant,
    accepted: AtomicU64,
    open: Mutex<HashMap<u64, Arc<OpenConnection>>>,
}

struct OpenConnection {
    /// A duplicate of the socket's descriptor, because the server may close its own at any time.
    socket: Socket,
    /// The id of the caller's share, or [`NEW`] or [`ANONYMOUS`].
    caller: AtomicU64,
    /// In milliseconds of [`Connections::now`].
    used_at: AtomicU64,
    is_busy: AtomicBool,
}

/// Stored in a connection's actix data. The connection counts as open until this is dropped.
pub struct Connection {
    all: Arc<Connections>,
    number: u64,
    open: Arc<OpenConnection>,
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, began: Instant::now(), accepted: 0.into(), open: Mutex::default() })
    }

    /// The limit to give actix. It is above ours, because evicted connections take a moment to close.
    pub fn accept_limit(&self) -> usize {
        self.limit + self.limit / 8 + 4
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    fn open(&self) -> MutexGuard<'_, HashMap<u64, Arc<OpenConnection>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn accept(self: &Arc<Self>, stream: &dyn Any, data: &mut Extensions) {
        let Some(Ok(socket)) = stream.downcast_ref::<TcpStream>().map(|stream| SockRef::from(stream).try_clone())
        else {
            return;
        };
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_user_timeout(Some(UNREAD_TIMEOUT));
        let number = self.accepted.fetch_add(1, Relaxed);
        let mut all = self.open();
        if all.len() >= self.limit
            && let Some(closed) = choose_eviction(&all, self.now()).and_then(|number| all.remove(&number))
        {
            _ = closed.socket.shutdown(Shutdown::Both);
        }
        let open =
            Arc::new(OpenConnection { socket, caller: NEW.into(), used_at: self.now().into(), is_busy: false.into() });
        all.insert(number, open.clone());
        data.insert(Connection { all: self.clone(), number, open });
    }
}

/// Chooses the connection to close. Anonymous ones go first. Idle ones are next: first those of a caller who has over a
/// quarter of all connections, and then the one that has been idle longest. If all are busy, the caller with the most
/// connections loses one.
fn choose_eviction(all: &HashMap<u64, Arc<OpenConnection>>, now: u64) -> Option<u64> {
    let mut counts = HashMap::<_, usize>::new();
    for open in all.values() {
        *counts.entry(open.caller.load(Relaxed)).or_default() += 1;
    }
    let rank = |number: u64, open: &OpenConnection| {
        let caller = open.caller.load(Relaxed);
        let used_at = open.used_at.load(Relaxed);
        let is_idle = !open.is_busy.load(Relaxed);
        let count = counts.get(&caller).copied().unwrap_or_default();
        let is_anonymous = caller == ANONYMOUS || (caller == NEW && used_at + AUTHENTICATION_GRACE_MS <= now);
        // New connections go last, so that those of one burst do not evict each other, unless they are over half.
        let is_spared = caller == NEW && !is_anonymous && count <= all.len() / 2;
        let excess = if is_idle && count <= all.len() / 4 { 0 } else { count };
        (is_anonymous, !is_spared, is_idle, excess, Reverse((used_at, number)))
    };
    all.iter().max_by_key(|(number, open)| rank(**number, open)).map(|(number, _)| *number)
}

impl Connection {
    pub fn begin_call(&self, caller: u64) {
        self.open.caller.store(caller, Relaxed);
        self.open.is_busy.store(true, Relaxed);
    }

    pub fn end_call(&self) {
        self.open.is_busy.store(false, Relaxed);
        self.open.used_at.store(self.all.now(), Relaxed);
        _ = self.open.caller.compare_exchange(NEW, ANONYMOUS, Relaxed, Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.open().remove(&self.number);
    }
}
