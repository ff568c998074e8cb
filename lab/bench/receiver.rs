//! A fast receiver that runs in a process of its own. Each path stands for a subscription. The receiver checks that its
//! events arrive with consecutive sequences or, if they have keys, in order within each key. `/tally` returns the
//! counts so far.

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
use rig::wait::WAIT_LIMIT;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::keys::KeyDistribution;
use crate::common::{ACCEPTED, REFUSED};

#[derive(Args, Clone, Copy, Default)]
pub struct ReceiverMode {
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

impl ReceiverMode {
    pub const SLOW: Self = Self { delay_ms: Some(50), timed: false, tls: false };
    pub const TIMED: Self = Self { delay_ms: None, timed: true, tls: false };
}

/// What has arrived so far. Times are in seconds of [`clock`].
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub events: u64,
    /// The number of requests that were duplicates, out of order or unreadable.
    misplaced: u64,
    pub last_at: f64,
    pub latencies: Vec<f64>,
}

pub struct Receiver {
    _process: Process,
    address: SocketAddr,
    /// The address on which the receiver speaks TLS, and its certificate as PEM.
    tls: Option<(SocketAddr, String)>,
}

impl Receiver {
    pub async fn start(scratch: &Scratch, mode: ReceiverMode) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("receive").args(mode.delay_ms.map(|delay| format!("--delay-ms={delay}")));
        command.args(mode.tls.then_some("--tls")).args(mode.timed.then_some("--timed")).env_clear();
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

    /// Waits until at least this many events have arrived. It fails if none arrives for [`WAIT_LIMIT`].
    pub async fn wait_for_at_least(&self, events: u64) -> anyhow::Result<Tally> {
        let client = awc::Client::builder().timeout(WAIT_LIMIT).finish();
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
            ensure!(moved.elapsed() < WAIT_LIMIT, "only {before} of {events} events arrived");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn wait_for_exactly(&self, events: u64) -> anyhow::Result<Tally> {
        let tally = self.wait_for_at_least(events).await?;
        ensure!(tally.events == events, "{} events arrived instead of {events}", tally.events);
        Ok(tally)
    }
}

/// The time in seconds, on a clock that the lab and the receiver's process share.
pub fn clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub async fn serve(mode: ReceiverMode) -> anyhow::Result<()> {
    let recorder = Rc::<RefCell<Recorder>>::default();
    let tls = if mode.tls { Some(listen_with_tls(recorder.clone(), mode).await?) } else { None };
    let serve = move |stream| serve_connection(Connection::new(stream), recorder.clone(), mode);
    let address = Listener::start_local(serve).await?.detach();
    println!("{}", serde_json::json!([address, tls]));
    std::future::pending().await
}

/// Starts a TLS listener with a new self-signed certificate. Returns its address and that certificate.
async fn listen_with_tls(recorder: Rc<RefCell<Recorder>>, mode: ReceiverMode) -> anyhow::Result<(SocketAddr, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let identity = Identity { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() };
    let acceptor = TlsAcceptor::from(identity.server_config());
    let serve = move |stream| {
        let (handshake, recorder) = (acceptor.accept(stream), recorder.clone());
        async move { serve_connection(Connection::new(handshake.await.ok()?), recorder, mode).await }
    };
    Ok((Listener::start_local(serve).await?.detach(), identity.certificate))
}

async fn serve_connection(
    mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin>,
    recorder: Rc<RefCell<Recorder>>,
    mode: ReceiverMode,
) -> Option<()> {
    loop {
        let answer = connection.next(|request| {
            let (mut recorder, key) = (recorder.borrow_mut(), key_in(request.body));
            if request.target == "/tally" {
                return None;
            } else if key == Some(KeyDistribution::STUCK) {
                return Some(REFUSED);
            } else if recorder.record(request, key, mode.timed).is_none() {
                recorder.tally.misplaced += 1;
            }
            Some(ACCEPTED)
        });
        if let Some(answer) = answer.await? {
            if let Some(delay) = mode.delay_ms {
                tokio::time::sleep(Duration::from_millis(delay)).await;
            }
            connection.answer(answer).await?;
        } else {
            let tally = serde_json::to_vec(&recorder.borrow().tally).ok()?;
            connection.answer(&http::response(200, &[], &tally)).await?;
        }
    }
}

/// Finds an event's key. The key comes before the data, so only the start of the body is searched.
fn key_in(body: &[u8]) -> Option<&str> {
    let start = std::str::from_utf8(&body[..body.len().min(128)]).ok()?;
    start.split_once(r#""key":""#)?.1.split('"').next()
}

#[derive(Default)]
struct Recorder {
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

impl Recorder {
    /// Counts a request. Returns `None` if it is a duplicate, out of order or unreadable.
    fn record(&mut self, request: &Request, key: Option<&str>, timed: bool) -> Option<()> {
        if let Some(key) = key {
            return self.check_key_order(key, request.header("webhook-id"));
        }
        self.tally.last_at = clock();
        if timed {
            let Envelope { data: Stamp { sent } } = serde_json::from_slice(request.body).ok()?;
            self.tally.latencies.push(self.tally.last_at - sent);
        }
        let id = request.header("webhook-id");
        if !id.contains('-') {
            return self.check_sequence(request.target, id);
        }
        let batch: Envelope<Vec<Batched>> = serde_json::from_slice(request.body).ok()?;
        batch.data.iter().try_for_each(|event| self.check_sequence(request.target, event.id))
    }

    /// Checks only that a key's sequences rise. If they all do, the total at the end shows that none is missing.
    fn check_key_order(&mut self, key: &str, id: &str) -> Option<()> {
        if key != KeyDistribution::BUSY {
            (self.tally.events, self.tally.last_at) = (self.tally.events + 1, clock());
        }
        let sequence: u64 = id.split_once(':')?.1.parse().ok()?;
        (self.last_sequences.insert(key.to_owned(), sequence) < Some(sequence)).then_some(())
    }

    fn check_sequence(&mut self, path: &str, id: &str) -> Option<()> {
        let sequence: u64 = id.split_once(':')?.1.parse().ok()?;
        self.tally.events += 1;
        match self.last_sequences.get_mut(path) {
            Some(last) => (std::mem::replace(last, sequence) + 1 == sequence).then_some(()),
            None => self.last_sequences.insert(path.to_owned(), sequence).is_none().then_some(()),
        }
    }
}
