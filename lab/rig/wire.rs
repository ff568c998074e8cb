//! The receiving end of HTTP/1.1, as little of it as a sender with `Content-Length` needs.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub const ACCEPTED: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
pub const REFUSED: &[u8] = b"HTTP/1.1 422 No\r\ncontent-length: 0\r\n\r\n";

pub struct Request<'a> {
    pub path: &'a str,
    pub body: &'a [u8],
    headers: &'a [httparse::Header<'a>],
}

impl Request<'_> {
    /// Empty when it is absent.
    pub fn header(&self, name: &str) -> &str {
        let found = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    }
}

pub struct Connection<S = TcpStream> {
    stream: S,
    buffer: Vec<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::with_capacity(16 << 10) }
    }

    /// Shows the next whole request to `look`. None once the connection has ended.
    pub async fn next<T>(&mut self, look: impl FnOnce(&Request) -> T) -> Option<T> {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut head = httparse::Request::new(&mut headers);
            if let httparse::Status::Complete(start) = head.parse(&self.buffer).ok()? {
                let mut request = Request { path: head.path?, headers: head.headers, body: &[] };
                let end = start + request.header("content-length").parse().unwrap_or(0);
                if let Some(body) = self.buffer.get(start..end) {
                    request.body = body;
                    let seen = look(&request);
                    self.buffer.drain(..end);
                    return Some(seen);
                }
            }
            self.stream.read_buf(&mut self.buffer).await.ok().filter(|read| *read > 0)?;
        }
    }

    pub async fn answer(&mut self, response: &[u8]) -> Option<()> {
        self.stream.write_all(response).await.ok()
    }
}

/// Listens on a free port, and runs `serve` for each connection.
pub async fn listen<F: Future + 'static>(
    mut serve: impl FnMut(TcpStream) -> F + 'static,
) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    actix_rt::spawn(async move {
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                _ = stream.set_nodelay(true);
                actix_rt::spawn(serve(stream));
            }
        }
    });
    Ok(address)
}
