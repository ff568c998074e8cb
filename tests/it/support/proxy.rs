//! A TCP proxy on loopback whose connections can be made to hang, as after a failover.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::RUNTIME;

pub struct Proxy {
    pub port: u16,
    target: Arc<AtomicU16>,
    stall: watch::Sender<()>,
    cut: watch::Sender<()>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (own_port, stall) = (listener.local_addr().unwrap().port(), watch::Sender::new(()));
        let target = Arc::new(AtomicU16::new(port));
        let cut = watch::Sender::new(());
        let (stalls, cuts, targets) = (stall.clone(), cut.clone(), target.clone());
        let server = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut stalled, mut is_cut, port) =
                    (stalls.subscribe(), cuts.subscribe(), targets.load(Ordering::Relaxed));
                connections.spawn(async move {
                    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::select! {
                        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied,
                        _ = stalled.changed() => std::future::pending().await,
                        _ = is_cut.changed() => Ok((0, 0)),
                    }
                });
            }
        });
        Self { port: own_port, target, stall, cut, server }
    }

    /// New connections go to this port, as when a name is pointed at another server. Open ones stay.
    pub fn point_at(&self, port: u16) {
        self.target.store(port, Ordering::Relaxed);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.cut.send_replace(());
    }

    /// The connections that are open now stay open and carry nothing more. New ones work.
    pub fn stall(&self) {
        self.stall.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}
