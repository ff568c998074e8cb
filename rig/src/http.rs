//! The receiving end of HTTP/1.1, for senders that use `Content-Length`. A request borrows from the connection's
//! buffer, so that the benchmark's receiver allocates nothing to read one.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HEADERS: usize = 64;

pub struct Request<'a> {
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a str,
    pub headers: &'a [httparse::Header<'a>],
    pub body: &'a [u8],
}

impl Request<'_> {
    /// Returns the empty string if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        let found = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    }
}

pub struct Connection<S = TcpStream> {
    pub stream: S,
    buffer: Vec<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::with_capacity(16 << 10) }
    }

    /// Reads the next whole request, and returns what `handle` makes of it. Returns `None` if the connection ends
    /// first, or if the peer does not speak HTTP.
    pub async fn next<T>(&mut self, handle: impl FnOnce(&Request) -> T) -> Option<T> {
        loop {
            if let Some(line) = self.buffer.iter().position(|byte| *byte == b'\n').map(|last| last + 1) {
                // httparse would reject the request line of a worker's probe of its proxy, which has no target.
                let mut words = str::from_utf8(&self.buffer[..line]).ok()?.split_ascii_whitespace();
                let (method, target) = (words.next()?, words.next()?);
                let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
                let parsed = httparse::parse_headers(&self.buffer[line..], &mut headers).ok()?;
                if let httparse::Status::Complete((length, headers)) = parsed {
                    let (request, start) = (Request { method, target, headers, body: &[] }, line + length);
                    let end = start + request.header("content-length").parse().unwrap_or(0);
                    if let Some(body) = self.buffer.get(start..end) {
                        let handled = handle(&Request { body, ..request });
                        self.buffer.drain(..end);
                        return Some(handled);
                    }
                }
            }
            self.stream.read_buf(&mut self.buffer).await.ok().filter(|read| *read > 0)?;
        }
    }

    /// Sends the bytes of a response. Returns `None` if the connection has ended.
    pub async fn answer(&mut self, response: &[u8]) -> Option<()> {
        self.stream.write_all(response).await.ok()
    }
}

/// The bytes of a whole response.
pub fn response(status: u16, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect();
    let head = format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
