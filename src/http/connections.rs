//! Keeps room for the next connection. When there are too many, whoever has the most loses one, so nobody has to wait
//! for another's idle connections to time out.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::Shutdown;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use actix_web::dev::Extensions;
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;

/// The party of a connection on which no valid token has come.
const STRANGERS: u64 = 0;
/// Each of their connections counts as so many.
const STRANGERS_WEIGHT: usize = 8;

pub struct Connections {
    limit: usize,
    /// Rises with each connection and each call.
    clock: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Open>>>,
}

struct Open {
    /// A second descriptor, since the server may close its own at any time.
    socket: Socket,
    party: AtomicU64,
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
        Arc::new(Self { limit, clock: 0.into(), open: Mutex::default() })
    }

    /// What the server may accept. Those that were told to close need a moment.
    pub fn most_accepted(&self) -> usize {
        self.limit + self.limit / 8 + 4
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
        let (number, mut all) = (self.clock.fetch_add(1, Relaxed), self.open());
        if all.len() >= self.limit
            && let Some(closed) = least_deserving(&all).and_then(|number| all.remove(&number))
        {
            _ = closed.socket.shutdown(Shutdown::Both);
        }
        let open =
            Arc::new(Open { socket, party: STRANGERS.into(), used_at: number.into(), is_in_a_call: false.into() });
        all.insert(number, open.clone());
        data.insert(Connection { all: self.clone(), number, open });
    }
}

/// Of the party that has the most, the one that has been idle longest.
fn least_deserving(all: &HashMap<u64, Arc<Open>>) -> Option<u64> {
    let mut counts = HashMap::<_, usize>::new();
    for party in all.values().map(|open| open.party.load(Relaxed)) {
        *counts.entry(party).or_default() += if party == STRANGERS { STRANGERS_WEIGHT } else { 1 };
    }
    let rank = |open: &Open| {
        (counts.get(&open.party.load(Relaxed)), !open.is_in_a_call.load(Relaxed), Reverse(open.used_at.load(Relaxed)))
    };
    all.iter().max_by_key(|(_, open)| rank(open)).map(|(number, _)| *number)
}

impl Connection {
    pub fn begin_call(&self, party: u64) {
        self.open.party.store(party, Relaxed);
        self.open.is_in_a_call.store(true, Relaxed);
    }

    pub fn end_call(&self) {
        self.open.is_in_a_call.store(false, Relaxed);
        self.open.used_at.store(self.all.clock.fetch_add(1, Relaxed), Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.open().remove(&self.number);
    }
}
