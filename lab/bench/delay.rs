//! A TCP relay that delays data as a long cable would, without limiting its rate.
//! It runs on threads of its own, because tokio's timers round up to whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub struct DelayRelay {
    pub address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl DelayRelay {
    /// Starts a relay to the loopback port `server`. The delay applies in each direction.
    pub fn start(server: u16, delay: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, closed: Arc::default() };
        let closed = relay.closed.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)).flatten() {
                _ = connect(client, server, delay);
            }
        });
        Ok(relay)
    }
}

impl Drop for DelayRelay {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // The connection wakes the listener's thread, which then ends.
        _ = TcpStream::connect(self.address);
    }
}

fn connect(client: TcpStream, server: u16, delay: Duration) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server))?;
    forward(client.try_clone()?, server.try_clone()?, delay)?;
    forward(server, client, delay)
}

/// One thread goes on reading while the other waits, so the delays of successive reads overlap.
fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_transit) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..read].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        _ = in_transit.iter().try_for_each(|(due, data)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&data)
        });
        _ = to.shutdown(Shutdown::Write);
    });
    Ok(())
}
