//! Opens the byte stream to one address: a Unix socket, TCP, or TLS over TCP.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use nix::unistd::{Uid, User};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::hosts::ServerAddress;
use super::target::Target;
use super::tls::{self, TlsError};

/// The protocol's SSLRequest: its length, and a code in the place of the version.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    Off,
    IfOffered,
    Required,
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {
    fn tls(&self) -> Option<&rustls::ClientConnection> {
        None
    }
}

impl Stream for UnixStream {}

impl Stream for TcpStream {}

impl Stream for tokio_rustls::client::TlsStream<TcpStream> {
    fn tls(&self) -> Option<&rustls::ClientConnection> {
        Some(self.get_ref().1)
    }
}

/// As in libpq, a Unix socket is never encrypted, whatever `encryption` says.
pub async fn open(
    target: &Target,
    host_name: Option<&str>,
    address: &ServerAddress,
    encryption: Encryption,
) -> anyhow::Result<Box<dyn Stream>> {
    let mut tcp = match address {
        ServerAddress::Unix(path) => return Ok(Box::new(open_unix(target, path).await?)),
        ServerAddress::Tcp(address) => open_tcp(target, *address).await?,
    };
    if encryption == Encryption::Off {
        return Ok(Box::new(tcp));
    }
    if target.tls.is_direct || request_tls(&mut tcp).await? {
        return Ok(Box::new(target.tls.handshake(tcp, host_name).await?));
    }
    ensure!(encryption == Encryption::IfOffered, TlsError::NotOffered);
    Ok(Box::new(tcp))
}

async fn open_unix(target: &Target, path: &Path) -> anyhow::Result<UnixStream> {
    let stream = UnixStream::connect(path).await?;
    if let Some(required) = &target.required_peer {
        let uid = Uid::from_raw(stream.peer_cred()?.uid());
        let name =
            User::from_uid(uid)?.with_context(|| format!("requirepeer: the server's user {uid} has no name"))?.name;
        ensure!(name == *required, "requirepeer is {required:?}, but the server runs as {name:?}");
    }
    Ok(stream)
}

async fn open_tcp(target: &Target, address: SocketAddr) -> anyhow::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    target.keepalive.apply(&stream).context("cannot apply the keepalives parameters")?;
    Ok(stream)
}

/// Reads exactly one byte, so that nothing sent before the handshake can pass for encrypted data.
async fn request_tls(tcp: &mut TcpStream) -> anyhow::Result<bool> {
    tcp.write_all(&TLS_REQUEST).await?;
    match tcp.read_u8().await.context("the server closed the connection")? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        b'E' => bail!("the server answered the request for TLS with an error; see its log"),
        _ => bail!("the server does not speak PostgreSQL's protocol"),
    }
}

/// Hands tokio-postgres a stream that [`open`] has already negotiated.
pub struct Negotiated;

impl Negotiated {
    /// With these modes tokio-postgres sends no TLS request of its own, and asks the stream for its
    /// channel binding.
    pub fn config() -> Config {
        let mut config = Config::new();
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        config
    }
}

impl<S: TlsStream + Unpin> TlsConnect<S> for Negotiated {
    type Stream = S;
    type Error = Infallible;
    type Future = Ready<Result<Self::Stream, Infallible>>;

    fn connect(self, stream: S) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Box<dyn Stream + '_> {
    fn channel_binding(&self) -> ChannelBinding {
        self.tls()
            .and_then(tls::channel_binding)
            .map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}
