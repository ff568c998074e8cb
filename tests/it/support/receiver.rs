//! A receiver on a raw socket. It records each request, and then does what its script says.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rig::http::Connection;
use rig::tcp::Listener;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::http::Headers;
use super::reply::{Gate, Reply};
use super::runtime::RUNTIME;
use super::tls::Identity;
use super::wait::Journal;

#[derive(Clone, Debug)]
pub struct Request {
    /// How many requests came before this one.
    pub index: usize,
    /// How many connections were accepted before the one that carried this request.
    pub connection: usize,
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Headers,
    pub body: String,
    /// The status that the script chose. `None` for a reply of raw bytes, or for no reply.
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

    /// The sequence in the delivery's id. It is the first event's for a batch, and 0 for a test delivery.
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
    open_connections: AtomicUsize,
}

pub struct Receiver {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    tls: Option<TlsAcceptor>,
    /// Holds the port while nothing listens on it.
    closed: Option<TcpSocket>,
    listener: Option<Listener>,
}

impl Receiver {
    /// Starts a receiver of plain HTTP on 127.0.0.1, which answers 204 until it is given a script.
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
            open_connections: 0.into(),
        });
        Ok(Self { address: socket.local_addr()?, shared, tls: None, closed: Some(socket), listener: None })
    }

    pub fn open(&mut self) {
        let _runtime = RUNTIME.enter();
        let listener = self.closed.take().expect("it is closed").listen(1024).unwrap();
        let (tls, shared, mut accepted) = (self.tls.clone(), self.shared.clone(), 0);
        let serve = move |stream| {
            accepted += 1;
            shared.open_connections.fetch_add(1, Ordering::SeqCst);
            serve_connection(stream, accepted - 1, tls.clone(), shared.clone())
        };
        self.listener = Some(Listener::on(listener, serve).unwrap());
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

    /// The receiver's URL with a host name in place of its address.
    pub fn url_at(&self, host: &str) -> String {
        self.url().replace(&self.address.to_string(), &format!("{host}:{}", self.address.port()))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.entries().clone()
    }

    pub fn count(&self) -> usize {
        self.shared.requests.entries().len()
    }

    /// The sequence of every request so far, duplicates included.
    pub fn sequences(&self) -> Vec<u64> {
        self.shared.requests.entries().iter().map(Request::sequence).collect()
    }

    /// The sequences that were answered with a 2xx.
    pub fn accepted(&self) -> Vec<u64> {
        self.shared.requests.entries().iter().filter(|request| request.was_accepted()).map(Request::sequence).collect()
    }

    pub fn connections(&self) -> usize {
        self.listener.as_ref().map_or(0, Listener::connections)
    }

    pub fn open_connections(&self) -> usize {
        self.shared.open_connections.load(Ordering::SeqCst)
    }

    /// Waits for the first `count` requests, and returns them.
    #[track_caller]
    pub fn wait(&self, count: usize) -> Vec<Request> {
        let found = self.shared.requests.wait(|requests| requests.get(..count).map(<[_]>::to_vec));
        found.unwrap_or_else(|| panic!("expected {count} requests, but got those of {:?}", self.sequences()))
    }

    /// Waits for the first request for which `wanted` is true, and returns it.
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

async fn serve_connection(stream: TcpStream, number: usize, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    _ = match tls {
        Some(tls) => async { serve_requests(tls.accept(stream).await.ok()?, number, &shared).await }.await,
        None => serve_requests(stream, number, &shared).await,
    };
    shared.open_connections.fetch_sub(1, Ordering::SeqCst);
}

async fn serve_requests(stream: impl AsyncRead + AsyncWrite + Unpin, number: usize, shared: &Shared) -> Option<()> {
    let mut connection = Connection::new(stream);
    loop {
        let reply = connection.next(|request| shared.record(request, number)).await?;
        reply.play(&mut connection.stream).await.ok()?;
    }
}

impl Shared {
    /// Asks the script for the reply to a request, and records both.
    fn record(&self, request: &rig::http::Request, connection: usize) -> Reply {
        let text = |bytes| str::from_utf8(bytes).unwrap().to_owned();
        let mut script = self.script.lock().unwrap();
        let request = Request {
            index: self.requests.entries().len(),
            connection,
            method: request.method.into(),
            target: request.target.into(),
            headers: Headers(request.headers.iter().map(|header| (header.name.into(), text(header.value))).collect()),
            body: text(request.body),
            status: None,
        };
        let reply = script(&request);
        self.requests.push(Request { status: reply.status, ..request });
        reply
    }
}
