//! Clients that behave badly. Each pauses after the worker has turned it away or closed its connection.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use awc::http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::time::sleep;

use crate::common::api::Api;

const PAUSE: Duration = Duration::from_millis(100);
/// The largest body that a publish may have.
const UPLOAD_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    pub fn increment(&self) {
        self.0.set(self.0.get() + 1);
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

pub async fn call_until_accepted(
    api: &Api,
    method: Method,
    path: &str,
    body: &str,
    accepted: &Counter,
) -> anyhow::Result<()> {
    loop {
        match api.status(method.clone(), path, body.into()).await {
            Ok(status) if status.is_success() => {
                accepted.increment();
                return Ok(());
            }
            status => pause_after(status.ok().map(|status| status.as_u16())).await?,
        }
    }
}

/// Asks for the page, and keeps the connection without reading from it. Returns only if it is turned away.
pub async fn leave_unread(worker: SocketAddr, token: &str, path: &str, accepted: &Counter) -> anyhow::Result<()> {
    let head = format!("GET /api/v1{path} HTTP/1.1\r\nhost: {worker}\r\nauthorization: Bearer {token}\r\n\r\n");
    let Ok(mut stream) = send_head(worker, &head).await else { return pause_after(None).await };
    match peek_status(stream.split().0).await {
        Some(200) => {
            accepted.increment();
            pending().await
        }
        status => pause_after(status).await,
    }
}

/// Sends all but the last byte of a publish. Returns only if the worker answers or closes the connection.
pub async fn hold_upload(worker: SocketAddr, token: &str, repository: &str, accepted: &Counter) -> anyhow::Result<()> {
    let head = format!(
        "POST /api/v1/repositories/{repository}/events HTTP/1.1\r\nhost: {worker}\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\ncontent-length: {UPLOAD_BYTES}\r\n\r\n"
    );
    let Ok(mut stream) = send_head(worker, &head).await else { return pause_after(None).await };
    let (reader, mut writer) = stream.split();
    let upload = async {
        if tokio::io::copy(&mut tokio::io::repeat(b' ').take(UPLOAD_BYTES - 1), &mut writer).await.is_ok() {
            accepted.increment();
        }
        pending().await
    };
    let status = tokio::select! { status = peek_status(reader) => status, never = upload => never };
    drop(stream);
    pause_after(status).await
}

/// Makes one request with no token, and then sends nothing. Returns only if the worker closes the connection.
pub async fn stay_idle(worker: SocketAddr, opened: &Counter) -> anyhow::Result<()> {
    if let Ok(mut stream) = send_head(worker, &format!("GET /healthz HTTP/1.1\r\nhost: {worker}\r\n\r\n")).await {
        opened.increment();
        _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    pause_after(None).await
}

async fn send_head(worker: SocketAddr, head: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(worker).await?;
    stream.write_all(head.as_bytes()).await.map(|()| stream)
}

/// Reads the status without taking the response from the socket. Returns `None` if the connection ends without one.
async fn peek_status(mut reader: ReadHalf<'_>) -> Option<u16> {
    let mut start = [0; "HTTP/1.1 200".len()];
    reader.peek(&mut start).await.ok()?;
    str::from_utf8(&start).ok()?.split_once(' ')?.1.parse().ok()
}

/// Pauses after the worker has turned a client away. Any status other than those for overload is a mistake in the lab
/// and fails the run, because the load would not be the intended one.
async fn pause_after(status: Option<u16>) -> anyhow::Result<()> {
    if let Some(status) = status {
        ensure!(matches!(status, 408 | 429 | 503), "the troublemaker got the answer {status}");
    }
    sleep(PAUSE).await;
    Ok(())
}
