//! One server that receives for all subscriptions. Until the faults are over, it is flaky for every third subscription
//! and slow for every fourth. For those that send in parallel, it also refuses one key after another, each for 4 s.

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::http::{Connection, Request};
use rig::signature::{self, SECRET};
use rig::tcp::Listener;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Traffic;
use super::history::{Arrival, KEYS, Order, ROWS, ReceivedEvent, SUBSCRIPTIONS, repository_of};
use crate::common::{ACCEPTED, REFUSED};

const SERVER_ERROR: &[u8] = b"HTTP/1.1 500 Oops\r\ncontent-length: 4\r\n\r\noops";
const EARLY_HINTS: &[u8] = b"HTTP/1.1 103 Early Hints\r\n\r\n";

pub async fn listen(traffic: Rc<Traffic>, seed: u64) -> std::io::Result<SocketAddr> {
    let random = Rc::new(RefCell::new(StdRng::seed_from_u64(seed)));
    let serve = move |stream| serve_connection(Connection::new(stream), traffic.clone(), random.clone());
    Listener::start_local(serve).await.map(Listener::detach)
}

async fn serve_connection(mut connection: Connection, traffic: Rc<Traffic>, random: Rc<RefCell<StdRng>>) -> Option<()> {
    loop {
        let Some((subscription, events)) = connection.next(read).await? else {
            traffic.history.borrow_mut().unreadable += 1;
            return None;
        };
        let is_stuck = is_stuck(&traffic, subscription, events[0].publish);
        let place = traffic.history.borrow().arrivals.len();
        traffic.history.borrow_mut().arrivals.push(Arrival {
            subscription,
            at: traffic.now(),
            events,
            accepted_at: None,
        });
        let one_in = |kind: usize, chances| {
            subscription % kind == 0 && !traffic.healed.get() && random.borrow_mut().random_ratio(1, chances)
        };
        if one_in(4, 40) {
            tokio::time::sleep(Duration::from_millis(80)).await;
        }
        if one_in(3, 20) {
            connection.answer(EARLY_HINTS).await?;
        }
        if one_in(3, 100) {
            return None;
        } else if is_stuck {
            connection.answer(REFUSED).await?;
        } else if one_in(3, 50) {
            connection.answer(SERVER_ERROR).await?;
        } else {
            traffic.history.borrow_mut().arrivals[place].accepted_at = Some(traffic.now());
            connection.answer(ACCEPTED).await?;
        }
    }
}

/// A key stays stuck for a moment after a change to the `feed` order, so that the change has to wait for it.
fn is_stuck(traffic: &Traffic, subscription: usize, publish: usize) -> bool {
    let (history, now) = (traffic.history.borrow(), traffic.now());
    let stuck_key = (subscription + now.as_secs() as usize / 4) % (KEYS + ROWS + 1);
    !traffic.healed.get()
        && history.key_of(publish).unwrap_or(KEYS + ROWS) == stuck_key
        && history.order_at(subscription, now.saturating_sub(Duration::from_secs(1))) != Order::Feed
}

#[derive(Deserialize)]
struct Body<'a> {
    id: Option<&'a str>,
    timestamp: Option<DateTime<Utc>>,
    #[serde(borrow)]
    data: &'a RawValue,
}

/// Returns the subscription's number and the events of a request, or `None` if its signature or its body is wrong.
fn read(request: &Request) -> Option<(usize, Vec<ReceivedEvent>)> {
    let subscription = request.target.strip_prefix('/')?.parse().ok().filter(|number| *number < SUBSCRIPTIONS)?;
    let header = |name| request.header(name);
    let is_signed = header("webhook-signature")
        == signature::standard(header("webhook-id"), header("webhook-timestamp"), request.body)
        || header("x-arkvory-signature") == signature::arkvory(SECRET, header("x-arkvory-timestamp"), request.body);
    let whole: &RawValue = serde_json::from_slice(request.body).ok().filter(|_| is_signed)?;
    let parts = match serde_json::from_str(whole.get()).ok()? {
        Body { id: None, data, .. } => serde_json::from_str(data.get()).ok()?,
        Body { .. } => vec![whole],
    };
    let carried = |part: &RawValue| {
        let Body { id, timestamp, data } = serde_json::from_str(part.get()).ok()?;
        let sequence = id?.strip_prefix(&format!("r{}:", repository_of(subscription)))?.parse().ok()?;
        let publish = data.get().strip_prefix("{\"n\":")?.split(',').next()?.parse().ok()?;
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(part.get());
        let stamp = timestamp.map(|timestamp| timestamp.timestamp_micros());
        (data.get() == super::publishers::data(publish)).then_some(ReceivedEvent { sequence, publish, digest, stamp })
    };
    Some((
        subscription,
        parts.into_iter().map(carried).collect::<Option<Vec<_>>>().filter(|events| !events.is_empty())?,
    ))
}
