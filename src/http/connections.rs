//! Keeps room for the next connection. When there are too many, one is closed, so nobody has to wait
//! for another's idle connections to time out.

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

/// The party of a connection that has yet to finish a call or show a token, and of one that has made a call without.
const NEW: u64 = 0;
const STRANGERS: u64 = 1;
/// A client is unlikely to be just about to use a connection that it has not used for this many milliseconds.
const UNUSED_AFTER: u64 = 1000;

pub struct Connections {
    limit: usize,
    began: Instant,
    accepted: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Open>>>,
}

struct Open {
    /// A second descriptor, since the server may close its own at any time.
    socket: Socket,
    party: AtomicU64,
    /// In milliseconds of [`Connections::now`].
    used_at: AtomicU64,
    is_in_a_call: AtomicBool,
}

/// What a connection carries. It counts until this is dropped.
pub struct Connection {
    all: Arc<Connections>,
    number: u64,
    open: Arc<Open>,
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, began: Instant::now(), accepted: 0.into(), open: Mutex::default() })
    }

    /// What the server may accept. Those that were told to close need a moment.
    pub fn most_accepted(&self) -> usize {
        self.limit + self.limit / 8 + 4
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    fn open(&self) -> MutexGuard<'_, HashMap<u64, Arc<Open>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn accept(self: &Arc<Self>, stream: &dyn Any, data: &mut Extensions) {
        let Some(Ok(socket)) = stream.downcast_ref::<TcpStream>().map(|stream| SockRef::from(stream).try_clone())
        else {
            return;
        };
        // A client that takes nothing of an answer for this long gives its memory back.
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_user_timeout(Some(std::time::Duration::from_secs(30)));
        let (number, mut all) = (self.accepted.fetch_add(1, Relaxed), self.open());
        if all.len() >= self.limit
            && let Some(closed) = least_deserving(&all, self.now()).and_then(|number| all.remove(&number))
        {
            _ = closed.socket.shutdown(Shutdown::Both);
        }
        let open = Arc::new(Open { socket, party: NEW.into(), used_at: self.now().into(), is_in_a_call: false.into() });
        all.insert(number, open.clone());
        data.insert(Connection { all: self.clone(), number, open });
    }
}

/// A stranger's, or else one that is unused, or else any. Among those, the longest idle one of whoever has the most.
fn least_deserving(all: &HashMap<u64, Arc<Open>>, now: u64) -> Option<u64> {
    let mut counts = HashMap::<_, usize>::new();
    all.values().for_each(|open| *counts.entry(open.party.load(Relaxed)).or_default() += 1);
    let rank = |number: u64, open: &Open| {
        let (party, used_at, is_idle) =
            (open.party.load(Relaxed), open.used_at.load(Relaxed), !open.is_in_a_call.load(Relaxed));
        let is_unused = is_idle && used_at + UNUSED_AFTER <= now;
        // A burst of new connections must not push each other out.
        let is_spared = party == NEW && !is_unused && counts.get(&NEW).is_some_and(|new| *new <= all.len() / 2);
        let is_stranger_s = party == STRANGERS || (party == NEW && is_unused);
        (is_stranger_s, is_unused, !is_spared, counts.get(&party), is_idle, Reverse((used_at, number)))
    };
    all.iter().max_by_key(|(number, open)| rank(**number, open)).map(|(number, _)| *number)
}

impl Connection {
    pub fn begin_call(&self, party: u64) {
        self.open.party.store(party, Relaxed);
        self.open.is_in_a_call.store(true, Relaxed);
    }

    pub fn end_call(&self) {
        self.open.is_in_a_call.store(false, Relaxed);
        self.open.used_at.store(self.all.now(), Relaxed);
        _ = self.open.party.compare_exchange(NEW, STRANGERS, Relaxed, Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.open().remove(&self.number);
    }
}
