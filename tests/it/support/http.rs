//! An HTTP client that sends exactly what it is given, on a new connection each time.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::wait::WAIT_LIMIT;

/// Header names and values, in the case and the order in which they were sent.
#[derive(Clone, Debug)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    fn of(head: &str) -> Self {
        let fields = head.lines().skip(1).filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: String,
}

impl Response {
    /// Parses the body. An empty body gives null.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.body.is_empty() {
            return Value::Null;
        }
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Asserts the status, and returns the parsed body.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.json()
    }

    /// Asserts that this is an API error with this status and the matching code, and returns its message.
    #[track_caller]
    pub fn refused(&self, status: u16) -> String {
        let code = match status {
            400 => "invalid_input",
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            409 => "conflict",
            410 => "gone",
            413 => "too_large",
            429 => "rate_limited",
            503 => "unavailable",
            _ => panic!("the API has no error {status}"),
        };
        let error = self.expect(status);
        assert_eq!(error["code"], code);
        assert_eq!(self.headers.get("retry-after").is_some(), matches!(status, 429 | 503), "{self:?}");
        error["message"].as_str().expect("an error has a message").to_owned()
    }
}

#[track_caller]
pub fn get(address: SocketAddr, target: &str) -> Response {
    request(address, "GET", target, &[], b"").unwrap()
}

pub fn request(
    address: SocketAddr,
    method: &str,
    target: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> io::Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(WAIT_LIMIT))?;
    stream.set_write_timeout(Some(WAIT_LIMIT))?;
    let headers: String = headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect();
    let ours = format!("Host: {address}\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
    let head = format!("{method} {target} HTTP/1.1\r\n{ours}{headers}\r\n");
    // A server may refuse a request, and hang up, before it has read all of it.
    _ = stream.write_all(&[head.as_bytes(), body].concat());
    let (mut bytes, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let read = stream.read(&mut chunk)?;
        bytes.extend(&chunk[..read]);
        match parse(&bytes, method == "HEAD") {
            Some(response) if read == 0 || response.headers.get("content-length").is_some() => return Ok(response),
            _ if read == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ => {}
        }
    }
}

/// Returns `None` while the response is incomplete.
fn parse(bytes: &[u8], bodiless: bool) -> Option<Response> {
    let (head, mut rest) = bytes.split_at(bytes.windows(4).position(|window| window == b"\r\n\r\n")? + 4);
    let head = String::from_utf8_lossy(head);
    let headers = Headers::of(&head);
    let mut body = Vec::new();
    match headers.get("content-length") {
        _ if bodiless => {}
        Some(length) => body.extend(rest.get(..length.parse().ok()?)?),
        None if headers.get("transfer-encoding").is_none() => body.extend(rest),
        None => loop {
            let httparse::Status::Complete((start, size)) = httparse::parse_chunk_size(rest).ok()? else { return None };
            if size == 0 {
                break;
            }
            body.extend(rest.get(start..start + size as usize)?);
            rest = rest.get(start + size as usize + 2..)?;
        },
    }
    Some(Response { status: head.get(9..12)?.parse().ok()?, headers, body: String::from_utf8_lossy(&body).into() })
}
