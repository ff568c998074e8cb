//! A receiver on a raw socket. It records each request, and then does what its script says.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::RUNTIME;
use super::http::Headers;
use super::reply::{Gate, Reply};
use super::tls::Identity;
use super::wait::Journal;

#[derive(Clone, Debug)]
pub struct Request {
    /// How many requests came before it, and how many connections before its own.
    pub index: usize,
    pub connection: usize,
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Headers,
    pub body: String,
    /// What the script chose to answer.
    pub status: Option<u16>,
}

impl Request {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.headers))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The delivery's id, in any signed format.
    pub fn id(&self) -> &str {
        let names = ["webhook-id", "x-arkvory-delivery", "x-archyl-delivery"];
        names.into_iter().find_map(|name| self.headers.get(name)).unwrap_or_default()
    }

    /// The sequence in its id: a batch's first, and 0 for a test.
    pub fn sequence(&self) -> u64 {
        let place = self.id().split_once(':').and_then(|(_, place)| place.split('-').next());
        place.and_then(|sequence| sequence.parse().ok()).unwrap_or(0)
    }

    #[track_caller]
    pub fn action(&self) -> String {
        let body = self.json();
        ["type", "action", "event"].into_iter().find_map(|key| body[key].as_str()).unwrap().to_owned()
    }

    pub fn was_accepted(&self) -> bool {
        matches!(self.status, Some(200..300))
    }
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    script: Mutex<Script>,
    requests: Journal<Request>,
    connections: AtomicUsize,
    open_connections: AtomicUsize,
}

pub struct Receiver {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    tls: Option<TlsAcceptor>,
    /// Holds the port while nothing listens on it.
    closed: Option<TcpSocket>,
    server: Option<JoinHandle<()>>,
}

impl Receiver {
    /// Plain HTTP on 127.0.0.1. It answers 204 until it is told otherwise.
    pub fn start() -> Self {
        Self::at("127.0.0.1:0", None)
    }

    /// The script must not block: a [`Reply`] can wait instead.
    pub fn answering(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let receiver = Self::start();
        receiver.answer(script);
        receiver
    }

    pub fn with_status(status: u16) -> Self {
        Self::answering(move |_| Reply::status(status))
    }

    pub fn with_tls(identity: &Identity) -> Self {
        Self::at("127.0.0.1:0", Some(identity))
    }

    pub fn at(address: &str, identity: Option<&Identity>) -> Self {
        let mut receiver = Self::closed_at(address).unwrap();
        receiver.tls = identity.map(|identity| identity.server_config().into());
        receiver.open();
        receiver
    }

    /// A port that refuses connections until [`Self::open`].
    pub fn closed() -> Self {
        Self::closed_at("127.0.0.1:0").unwrap()
    }

    pub fn closed_at(address: &str) -> io::Result<Self> {
        let address: SocketAddr = address.parse().unwrap();
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind(address)?;
        let shared = Arc::new(Shared {
            script: Mutex::new(Box::new(|_| Reply::status(204))),
            requests: Journal::default(),
            connections: 0.into(),
            open_connections: 0.into(),
        });
        Ok(Self { address: socket.local_addr()?, shared, tls: None, closed: Some(socket), server: None })
    }

    pub fn open(&mut self) {
        let _runtime = RUNTIME.enter();
        let listener = self.closed.take().expect("it is closed").listen(1024).unwrap();
        self.server = Some(RUNTIME.spawn(accept(listener, self.tls.clone(), self.shared.clone())));
    }

    pub fn answer(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.shared.script.lock().unwrap() = Box::new(script);
    }

    pub fn answer_status(&self, status: u16) {
        self.answer(move |_| Reply::status(status));
    }

    /// Holds every answer until the gate opens.
    pub fn hold(&self, status: u16) -> Gate {
        let gate = Gate::default();
        let held = gate.clone();
        self.answer(move |_| Reply::wait(&held).then(Reply::status(status)));
        gate
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub fn url(&self) -> String {
        self.origin() + "/hook"
    }

    /// Its URL under a host name.
    pub fn url_at(&self, host: &str) -> String {
        self.url().replace(&self.address.to_string(), &format!("{host}:{}", self.address.port()))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.entries().clone()
    }

    pub fn count(&self) -> usize {
        self.shared.requests.entries().len()
    }

    /// Of every request so far, repeats too.
    pub fn sequences(&self) -> Vec<u64> {
        self.shared.requests.entries().iter().map(Request::sequence).collect()
    }

    /// The sequences that were answered with a 2xx.
    pub fn accepted(&self) -> Vec<u64> {
        self.shared.requests.entries().iter().filter(|request| request.was_accepted()).map(Request::sequence).collect()
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.shared.open_connections.load(Ordering::SeqCst)
    }

    /// The first `count` requests.
    #[track_caller]
    pub fn wait(&self, count: usize) -> Vec<Request> {
        let found = self.shared.requests.wait(|requests| requests.get(..count).map(<[_]>::to_vec));
        found.unwrap_or_else(|| panic!("expected {count} requests, but got those of {:?}", self.sequences()))
    }

    /// The first request that is wanted.
    #[track_caller]
    pub fn wait_for(&self, wanted: impl Fn(&Request) -> bool) -> Request {
        let mut seen = 0;
        let found = self.shared.requests.wait(|requests| {
            let new = &requests[std::mem::replace(&mut seen, requests.len())..];
            new.iter().find(|request| wanted(request)).cloned()
        });
        found.unwrap_or_else(|| panic!("the request did not come; got those of {:?}", self.sequences()))
    }

    #[track_caller]
    pub fn wait_accepted(&self, sequence: u64) -> Request {
        self.wait_for(|request| request.sequence() == sequence && request.was_accepted())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.iter().for_each(JoinHandle::abort);
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut conversations = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        _ = stream.set_nodelay(true);
        while conversations.try_join_next().is_some() {}
        let (tls, shared) = (tls.clone(), shared.clone());
        let connection = shared.connections.fetch_add(1, Ordering::SeqCst);
        shared.open_connections.fetch_add(1, Ordering::SeqCst);
        conversations.spawn(async move {
            _ = match tls {
                Some(tls) => async { converse(tls.accept(stream).await?, connection, &shared).await }.await,
                None => converse(stream, connection, &shared).await,
            };
            shared.open_connections.fetch_sub(1, Ordering::SeqCst);
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, connection: usize, shared: &Shared) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let headers = Headers::of(&head);
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await?;
        let mut words = head.split(' ').map(str::to_owned);
        let (method, target) = (words.next().unwrap(), words.next().unwrap());
        let body = String::from_utf8(body).unwrap();
        let reply = {
            let mut script = shared.script.lock().unwrap();
            let index = shared.requests.entries().len();
            let request = Request { index, connection, method, target, headers, body, status: None };
            let reply = script(&request);
            shared.requests.push(Request { status: reply.status, ..request });
            reply
        };
        reply.play(&mut stream).await?;
    }
}
