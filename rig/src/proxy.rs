//! A TCP proxy whose connections can be cut, stalled or paused, to imitate network faults and failovers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use crate::tcp::{self, Listener};

/// The loopback port that new connections are sent to. Several proxies can share one, and are then redirected
/// together. While it is [`NOWHERE`], new connections are closed at once.
pub type Backend = Arc<AtomicU16>;

pub const NOWHERE: u16 = 0;

pub struct Proxy {
    pub port: u16,
    backend: Backend,
    cuts: watch::Sender<()>,
    stalls: watch::Sender<()>,
    paused: watch::Sender<bool>,
    _listener: Listener,
}

impl Proxy {
    pub async fn start(backend: Backend) -> io::Result<Self> {
        let (cuts, stalls, paused) = (watch::Sender::new(()), watch::Sender::new(()), watch::Sender::new(false));
        let shared = (backend.clone(), cuts.clone(), stalls.clone(), paused.clone());
        let listener = Listener::start(move |client| {
            let (backend, cuts, stalls, paused) = &shared;
            relay(client, backend.load(Ordering::SeqCst), cuts.subscribe(), stalls.subscribe(), paused.subscribe())
        })
        .await?;
        Ok(Self { port: listener.address.port(), backend, cuts, stalls, paused, _listener: listener })
    }

    /// Sends new connections to this port, as when a host name is pointed at another server. Open ones stay.
    pub fn point_at(&self, port: u16) {
        self.backend.store(port, Ordering::SeqCst);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Makes the connections that are open now hang for good: they stay open and carry nothing. New ones work.
    pub fn stall(&self) {
        self.stalls.send_replace(());
    }

    /// Holds back the data of all connections, new ones too, until [`Self::resume`].
    pub fn pause(&self) {
        self.paused.send_replace(true);
    }

    /// Passes on what was held back, even if its sender has given up meanwhile.
    pub fn resume(&self) {
        self.paused.send_replace(false);
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    mut cut: watch::Receiver<()>,
    mut stalled: watch::Receiver<()>,
    paused: watch::Receiver<bool>,
) -> Option<()> {
    if port == NOWHERE {
        return None;
    }
    let mut server = tcp::connect(port).await.ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (upstream, downstream) = (copy(from_client, to_server, paused.clone()), copy(from_server, to_client, paused));
    tokio::select! {
        biased;
        _ = cut.changed() => None,
        _ = stalled.changed() => std::future::pending().await,
        _ = async { tokio::join!(upstream, downstream) } => None,
    }
}

async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut paused: watch::Receiver<bool>) -> Option<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        paused.wait_for(|paused| !paused).await.ok()?;
        if read == 0 {
            return to.shutdown().await.ok();
        }
        to.write_all(&buffer[..read]).await.ok()?;
    }
}
