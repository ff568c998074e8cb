//! A name server that knows only what a test tells it. Any other name does not exist.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

use super::runtime::RUNTIME;

/// The addresses of each name. Queries for a name that maps to `None` are never answered.
type Names = HashMap<String, Option<Vec<IpAddr>>>;

pub struct Dns {
    pub address: SocketAddr,
    names: Arc<Mutex<Names>>,
    /// If this is set, every answer is delayed by it, and AAAA queries are not answered at all.
    delay: Arc<Mutex<Option<Duration>>>,
    server: JoinHandle<()>,
}

impl Dns {
    pub fn start() -> Self {
        let socket = Arc::new(RUNTIME.block_on(UdpSocket::bind("127.0.0.1:0")).unwrap());
        let (address, names) = (socket.local_addr().unwrap(), Arc::<Mutex<Names>>::default());
        let delay = Arc::<Mutex<Option<Duration>>>::default();
        let (known, lateness) = (names.clone(), delay.clone());
        let server = RUNTIME.spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let (socket, delay) = (socket.clone(), *lateness.lock().unwrap());
                let Some(answer) = answer(&packet[..length], &known.lock().unwrap(), delay.is_some()) else { continue };
                tokio::spawn(async move {
                    tokio::time::sleep(delay.unwrap_or_default()).await;
                    socket.send_to(&answer, client).await
                });
            }
        });
        Self { address, names, delay, server }
    }

    pub fn delay_and_drop_ipv6(&self, delay: Duration) {
        *self.delay.lock().unwrap() = Some(delay);
    }

    /// Gives a name these addresses, in this order and with no time to live.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        let addresses: Vec<IpAddr> = addresses.iter().map(|address| address.parse().unwrap()).collect();
        assert!(addresses.iter().all(|address| address.to_canonical().is_loopback()), "tests stay on loopback");
        self.names.lock().unwrap().insert(format!("{name}."), Some(addresses));
    }

    /// Leaves queries for this name, and the names below it, without an answer.
    pub fn ignore(&self, name: &str) {
        self.names.lock().unwrap().insert(format!("{name}."), None);
    }
}

fn answer(packet: &[u8], names: &Names, drops_ipv6: bool) -> Option<Vec<u8>> {
    let question = Message::from_vec(packet).ok()?;
    let query = question.queries.first()?;
    let name = query.name().to_ascii().to_lowercase();
    if (drops_ipv6 && query.query_type() == RecordType::AAAA)
        || names.iter().any(|(ignored, addresses)| addresses.is_none() && name.ends_with(ignored))
    {
        return None;
    }
    let mut reply = Message::response(question.metadata.id, question.metadata.op_code);
    reply.add_query(query.clone());
    match names.get(&name) {
        None => reply.metadata.response_code = ResponseCode::NXDomain,
        Some(addresses) => {
            let records = addresses.iter().flatten().map(|address| RData::from(*address));
            let asked_for = records.filter(|data| data.record_type() == query.query_type());
            reply.add_answers(asked_for.map(|data| Record::from_rdata(query.name().clone(), 0, data)));
        }
    }
    reply.to_vec().ok()
}

impl Drop for Dns {
    fn drop(&mut self) {
        self.server.abort();
    }
}
