//! A fast receiver in a process of its own. Each path is a subscription, whose events must come
//! one after the other, or those of each key in order. `/tally` tells what has arrived.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{anyhow, ensure};
use clap::Args;
use rig::http::{self, Connection, Request};
use rig::process::Process;
use rig::scratch::Scratch;
use rig::tcp::Listener;
use rig::tls::Identity;
use rig::wait::PATIENCE;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::keys::Keys;
use crate::common::{ACCEPTED, REFUSED};

#[derive(Args, Clone, Copy, Default)]
pub struct Manner {
    /// Wait this long before each answer
    #[arg(long)]
    pub delay_ms: Option<u64>,
    /// Note how long ago each event's `data.sent` was
    #[arg(long)]
    pub timed: bool,
    /// Take the events over TLS
    #[arg(long)]
    pub tls: bool,
}

impl Manner {
    pub const SLOW: Self = Self { delay_ms: Some(50), timed: false, tls: false };
    pub const TIMED: Self = Self { delay_ms: None, timed: true, tls: false };
}

/// Times are in seconds of [`clock`].
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub events: u64,
    misplaced: u64,
    pub last_at: f64,
    pub latencies: Vec<f64>,
}

pub struct Receiver {
    _process: Process,
    address: SocketAddr,
    /// Its address for TLS, and its certificate.
    tls: Option<(SocketAddr, String)>,
}

impl Receiver {
    pub async fn start(scratch: &Scratch, manner: Manner) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("receive").args(manner.delay_ms.map(|delay| format!("--delay-ms={delay}")));
        command.args(manner.tls.then_some("--tls")).args(manner.timed.then_some("--timed")).env_clear();
        // The receiver prints its addresses. Any other line is an error, which the user should see.
        let addresses = |line: String| serde_json::from_str(&line).inspect_err(|_| eprintln!("{line}")).ok();
        let (process, (address, tls)) = Process::start_until_ready(scratch, &mut command, None, addresses).await?;
        Ok(Self { _process: process, address, tls })
    }

    pub fn url(&self, subscription: &str) -> String {
        match &self.tls {
            Some((address, _)) => format!("https://{address}/{subscription}"),
            None => format!("http://{}/{subscription}", self.address),
        }
    }

    pub fn certificate(&self) -> Option<&str> {
        self.tls.as_ref().map(|(_, pem)| pem.as_str())
    }

    /// Waits for at least so many events, for as long as more keep coming.
    pub async fn reach(&self, events: u64) -> anyhow::Result<Tally> {
        let client = awc::Client::builder().timeout(PATIENCE).finish();
        let (mut before, mut moved) = (0, Instant::now());
        loop {
            let mut response = client
                .get(format!("http://{}/tally", self.address))
                .send()
                .await
                .map_err(|error| anyhow!("{error}"))?;
            let tally: Tally = serde_json::from_slice(&response.body().await?)?;
            ensure!(tally.misplaced == 0, "{} requests were repeated, out of order or unreadable", tally.misplaced);
            if tally.events >= events {
                return Ok(tally);
            }
            if tally.events > before {
                (before, moved) = (tally.events, Instant::now());
            }
            ensure!(moved.elapsed() < PATIENCE, "only {before} of {events} events arrived");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn exactly(&self, events: u64) -> anyhow::Result<Tally> {
        let tally = self.reach(events).await?;
        ensure!(tally.events == events, "{} events arrived instead of {events}", tally.events);
        Ok(tally)
    }
}

/// Seconds on a clock that both processes read.
pub fn clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub async fn serve(manner: Manner) -> anyhow::Result<()> {
    let book = Rc::<RefCell<Book>>::default();
    let tls = if manner.tls { Some(listen_with_tls(book.clone(), manner).await?) } else { None };
    let serve = move |stream| converse(Connection::new(stream), book.clone(), manner);
    let address = Listener::start_local(serve).await?.detach();
    println!("{}", serde_json::json!([address, tls]));
    std::future::pending().await
}

/// Returns its address and its certificate.
async fn listen_with_tls(book: Rc<RefCell<Book>>, manner: Manner) -> anyhow::Result<(SocketAddr, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let identity = Identity { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() };
    let acceptor = TlsAcceptor::from(identity.server_config());
    let serve = move |stream| {
        let (handshake, book) = (acceptor.accept(stream), book.clone());
        async move { converse(Connection::new(handshake.await.ok()?), book, manner).await }
    };
    Ok((Listener::start_local(serve).await?.detach(), identity.certificate))
}

async fn converse(
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin>,
    book: Rc<RefCell<Book>>,
    manner: Manner,
) -> Option<()> {
    loop {
        let answer = connection.next(|request| {
            let (mut book, key) = (book.borrow_mut(), key_in(request.body));
            if request.target == "/tally" {
                return None;
            } else if key == Some(Keys::STUCK) {
                return Some(REFUSED);
            } else if book.enter(request, key, manner.timed).is_none() {
                book.tally.misplaced += 1;
            }
            Some(ACCEPTED)
        });
        if let Some(answer) = answer.await? {
            if let Some(delay) = manner.delay_ms {
                tokio::time::sleep(Duration::from_millis(delay)).await;
            }
            connection.answer(answer).await?;
        } else {
            let tally = serde_json::to_vec(&book.borrow().tally).ok()?;
            connection.answer(&http::response(200, &[], &tally)).await?;
        }
    }
}

/// It comes before the data, so the body need not be parsed.
fn key_in(body: &[u8]) -> Option<&str> {
    let start = std::str::from_utf8(&body[..body.len().min(128)]).ok()?;
    start.split_once(r#""key":""#)?.1.split('"').next()
}

#[derive(Default)]
struct Book {
    tally: Tally,
    last_sequences: HashMap<String, u64>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Deserialize)]
struct Batched<'a> {
    id: &'a str,
}

#[derive(Deserialize)]
struct Stamp {
    sent: f64,
}

impl Book {
    /// None if the request is not the one that is due.
    fn enter(&mut self, request: &Request, key: Option<&str>, timed: bool) -> Option<()> {
        if let Some(key) = key {
            return self.follow_key(key, request.header("webhook-id"));
        }
        self.tally.last_at = clock();
        if timed {
            let Envelope { data: Stamp { sent } } = serde_json::from_slice(request.body).ok()?;
            self.tally.latencies.push(self.tally.last_at - sent);
        }
        let id = request.header("webhook-id");
        if !id.contains('-') {
            return self.follow(request.target, id);
        }
        let batch: Envelope<Vec<Batched>> = serde_json::from_slice(request.body).ok()?;
        batch.data.iter().try_for_each(|event| self.follow(request.target, event.id))
    }

    /// With none repeated or out of order, the count at the end shows that none is missing.
    fn follow_key(&mut self, key: &str, id: &str) -> Option<()> {
        if key != Keys::BUSY {
            (self.tally.events, self.tally.last_at) = (self.tally.events + 1, clock());
        }
        let sequence: u64 = id.split_once(':')?.1.parse().ok()?;
        (self.last_sequences.insert(key.to_owned(), sequence) < Some(sequence)).then_some(())
    }

    fn follow(&mut self, path: &str, id: &str) -> Option<()> {
        let sequence: u64 = id.split_once(':')?.1.parse().ok()?;
        self.tally.events += 1;
        match self.last_sequences.get_mut(path) {
            Some(last) => (std::mem::replace(last, sequence) + 1 == sequence).then_some(()),
            None => self.last_sequences.insert(path.to_owned(), sequence).is_none().then_some(()),
        }
    }
}
