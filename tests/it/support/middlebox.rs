//! Servers that a client finds where it expects PostgreSQL: balancers, poolers, and ports that never answer.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use rig::tcp::{Listener, connect};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::runtime::block_on;
use super::tls::Identity;

pub struct Middlebox {
    pub port: u16,
    listener: Listener,
}

impl Middlebox {
    /// Accepts connections and never answers.
    pub fn silent() -> Self {
        Self::start(|client| async move {
            let _open = client;
            std::future::pending().await
        })
    }

    /// A load balancer that passes connections on to the port in `backend`, or hangs up while that is zero.
    pub fn balancer(backend: Arc<AtomicU16>) -> Self {
        Self::start(move |mut client| {
            let port = backend.load(Ordering::Relaxed);
            async move {
                if port != 0 {
                    copy_bidirectional(&mut client, &mut connect(port).await?).await?;
                }
                Ok(())
            }
        })
    }

    /// Refuses a login that has startup options with this SQLSTATE, and passes any other on to `port`.
    pub fn refusing_options(port: u16, code: &'static str) -> Self {
        Self::start(move |mut client| async move {
            let mut startup = read_packet(&mut client).await?;
            // Only the request for TLS is this short.
            if startup.len() == 8 {
                client.write_all(b"N").await?;
                startup = read_packet(&mut client).await?;
            }
            if startup.windows(9).any(|part| part == b"\0options\0") {
                let fields = format!("SFATAL\0C{code}\0Mcommand-line options are not supported\0\0");
                let length = (fields.len() as u32 + 4).to_be_bytes();
                return client.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await;
            }
            let mut server = connect(port).await?;
            server.write_all(&startup).await?;
            copy_bidirectional(&mut client, &mut server).await.map(drop)
        })
    }

    /// Expects TLS from the first byte, and passes the plain text on to `port`.
    pub fn direct_tls(port: u16, identity: &Identity) -> Self {
        let mut config = Arc::unwrap_or_clone(identity.server_config());
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        Self::start(move |client| {
            let handshake = acceptor.accept(client);
            async move { copy_bidirectional(&mut handshake.await?, &mut connect(port).await?).await.map(drop) }
        })
    }

    pub fn connections(&self) -> usize {
        self.listener.connections()
    }

    fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = block_on(Listener::start(serve));
        Self { port: listener.address.port(), listener }
    }
}

/// Reads a startup packet of PostgreSQL's protocol, which begins with its own length.
async fn read_packet(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = client.read_u32().await?;
    let mut packet = length.to_be_bytes().to_vec();
    client.take(u64::from(length).saturating_sub(4)).read_to_end(&mut packet).await?;
    Ok(packet)
}

/// A port whose queue of connections is full, so that the kernel drops further packets to it.
pub struct BlackHole {
    pub port: u16,
    _listener: Socket,
    _queued: Vec<std::net::TcpStream>,
}

impl BlackHole {
    pub fn start() -> Self {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        listener.listen(1).unwrap();
        let address = listener.local_addr().unwrap().as_socket().unwrap();
        let attempts = (0..16).map(|_| std::net::TcpStream::connect_timeout(&address, Duration::from_millis(300)));
        let queued: Vec<_> = attempts.map_while(Result::ok).collect();
        assert!(queued.len() < 16, "the queue does not fill");
        Self { port: address.port(), _listener: listener, _queued: queued }
    }
}
