//! Stands between a client and the primary database, to cut or stall their connections.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

use crate::rig::wire;

/// Where new connections go. While there is no primary, they are closed at once.
pub type Route = Rc<Cell<Option<SocketAddr>>>;

pub struct Proxy {
    pub address: SocketAddr,
    cuts: watch::Sender<()>,
    stalled: watch::Sender<bool>,
}

impl Proxy {
    pub async fn to(route: Route) -> std::io::Result<Self> {
        let (cuts, stalled) = (watch::Sender::new(()), watch::Sender::new(false));
        let signals = (cuts.clone(), stalled.clone());
        let address =
            wire::listen(move |client| relay(client, route.get(), signals.0.subscribe(), signals.1.subscribe()))
                .await?;
        Ok(Self { address, cuts, stalled })
    }

    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// What was held back goes through afterwards, even if its sender has given up.
    pub fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }
}

async fn relay(
    mut client: TcpStream,
    server: Option<SocketAddr>,
    mut cut: watch::Receiver<()>,
    stalled: watch::Receiver<bool>,
) -> Option<()> {
    let mut server = TcpStream::connect(server?).await.ok()?;
    server.set_nodelay(true).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        _ = async { tokio::join!(pump(from_client, to_server, stalled.clone()), pump(from_server, to_client, stalled.clone())) } => None,
        _ = cut.changed() => None,
    }
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut stalled: watch::Receiver<bool>) -> Option<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        stalled.wait_for(|stalled| !stalled).await.ok()?;
        if read == 0 {
            return to.shutdown().await.ok();
        }
        to.write_all(&buffer[..read]).await.ok()?;
    }
}
