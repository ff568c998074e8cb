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
/// In milliseconds. A new connection that has shown no token by then is a stranger's.
const TIME_FOR_FIRST_CALL: u64 = 1000;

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

/// A stranger's, or else the one that has been idle longest. Whoever has very many goes first, and if all are in calls,
/// whoever has the most.
fn least_deserving(all: &HashMap<u64, Arc<Open>>, now: u64) -> Option<u64> {
    let mut counts = HashMap::<_, usize>::new();
    all.values().for_each(|open| *counts.entry(open.party.load(Relaxed)).or_default() += 1);
    let rank = |number: u64, open: &Open| {
        let (party, used_at, is_idle) =
            (open.party.load(Relaxed), open.used_at.load(Relaxed), !open.is_in_a_call.load(Relaxed));
        let count = counts.get(&party).copied().unwrap_or_default();
        let is_of_stranger = party == STRANGERS || (party == NEW && used_at + TIME_FOR_FIRST_CALL <= now);
        // A burst of new connections must not push each other out.
        let is_spared = party == NEW && !is_of_stranger && count <= all.len() / 2;
        let excess = if is_idle && count <= all.len() / 4 { 0 } else { count };
        (is_of_stranger, !is_spared, is_idle, excess, Reverse((used_at, number)))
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
