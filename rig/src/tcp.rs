//! Listening and connecting on loopback. Every socket has `TCP_NODELAY` set.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// Serves each connection in a task of its own. Dropping it closes the port and all of its connections.
pub struct Listener {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Listener {
    /// Listens on a port that the system chooses.
    pub async fn start<F>(serve: impl FnMut(TcpStream) -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Self::on(bind().await?, serve)
    }

    /// Serves a socket that already listens.
    pub fn on<F>(listener: TcpListener, mut serve: impl FnMut(TcpStream) -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (address, connections) = (listener.local_addr()?, Arc::<AtomicUsize>::default());
        let accepting = accept(listener, connections.clone(), move |tasks, stream| _ = tasks.spawn(serve(stream)));
        Ok(Self { address, connections, task: tokio::spawn(accepting) })
    }

    /// Like [`Self::start`], but all tasks stay on the calling thread, so they need not be `Send`.
    pub async fn start_local<F: Future + 'static>(mut serve: impl FnMut(TcpStream) -> F + 'static) -> io::Result<Self> {
        let listener = bind().await?;
        let (address, connections) = (listener.local_addr()?, Arc::<AtomicUsize>::default());
        let accepting =
            accept(listener, connections.clone(), move |tasks, stream| _ = tasks.spawn_local(serve(stream)));
        Ok(Self { address, connections, task: tokio::task::spawn_local(accepting) })
    }

    /// How many connections have been accepted so far.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// Leaves the listener running until the program ends, and returns its address.
    pub fn detach(self) -> SocketAddr {
        std::mem::ManuallyDrop::new(self).address
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn bind() -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
}

async fn accept<T: 'static>(
    listener: TcpListener,
    connections: Arc<AtomicUsize>,
    mut spawn: impl FnMut(&mut JoinSet<T>, TcpStream),
) {
    let mut tasks = JoinSet::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            connections.fetch_add(1, Ordering::SeqCst);
            _ = stream.set_nodelay(true);
            spawn(&mut tasks, stream);
        }
        while tasks.try_join_next().is_some() {}
    }
}

pub async fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Finds a port for a server that cannot listen on port 0. The port is below the range that the system gives to
/// outgoing connections, so none of those takes it while the server is down.
pub fn free_port() -> io::Result<u16> {
    let mut candidates = std::iter::repeat_with(|| rand::random_range(15_000..32_000)).take(100);
    let free = candidates.find(|port| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    free.ok_or(io::Error::other("found no free port"))
}
