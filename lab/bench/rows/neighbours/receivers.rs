//! The troublemaker's receivers. They run in the lab's process, and the victim's does not.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::TcpStream;
use tokio::sync::watch;

use super::clients::Counter;
use crate::rig::wire::{self, Connection};

pub struct BadReceiver {
    address: SocketAddr,
    connections: Rc<Counter>,
    /// Dropping it closes the connections.
    _alive: watch::Sender<()>,
}

impl BadReceiver {
    /// Accepts connections, and never reads or answers.
    pub async fn stalling() -> io::Result<Self> {
        Self::start(async |_stream| std::future::pending().await).await
    }

    /// Refuses every event.
    pub async fn refusing() -> io::Result<Self> {
        Self::start(async |stream| {
            let mut connection = Connection::new(stream);
            loop {
                connection.next(|_| ()).await?;
                connection.answer(wire::REFUSED).await?;
            }
        })
        .await
    }

    async fn start<F: Future<Output = Option<()>> + 'static>(
        serve: impl Fn(TcpStream) -> F + 'static,
    ) -> io::Result<Self> {
        let (connections, (alive, dropped)) = (Rc::<Counter>::default(), watch::channel(()));
        let counter = connections.clone();
        let address = wire::listen(move |stream| {
            counter.increment();
            let (served, mut dropped) = (serve(stream), dropped.clone());
            async move {
                tokio::select! { _ = served => (), _ = dropped.changed() => () }
            }
        });
        Ok(Self { address: address.await?, connections, _alive: alive })
    }

    pub fn url(&self) -> String {
        format!("http://{}/noisy", self.address)
    }

    pub fn was_called(&self) -> bool {
        self.connections.get() > 0
    }
}
