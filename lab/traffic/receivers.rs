//! One server for all subscriptions. Every third is flaky and every fourth is slow, until the run heals.
//! Those that are sent to in parallel also refuse one key after another, for seconds each.

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::http::{Connection, Request};
use rig::signature::{self, SECRET};
use rig::tcp::Listener;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Stage;
use super::history::{Arrival, Carried, KEYS, Order, SUBSCRIPTIONS, key_of, repository_of};
use crate::common::{ACCEPTED, REFUSED};

const SERVER_ERROR: &[u8] = b"HTTP/1.1 500 Oops\r\ncontent-length: 4\r\n\r\noops";
const EARLY_HINTS: &[u8] = b"HTTP/1.1 103 Early Hints\r\n\r\n";

pub async fn listen(stage: Rc<Stage>, seed: u64) -> std::io::Result<SocketAddr> {
    let random = Rc::new(RefCell::new(StdRng::seed_from_u64(seed)));
    let serve = move |stream| converse(Connection::new(stream), stage.clone(), random.clone());
    Listener::start_local(serve).await.map(Listener::detach)
}

async fn converse(mut connection: Connection, stage: Rc<Stage>, random: Rc<RefCell<StdRng>>) -> Option<()> {
    loop {
        let Some((subscription, events)) = connection.next(read).await? else {
            stage.history.borrow_mut().unreadable += 1;
            return None;
        };
        let is_stuck = stage.history.borrow().order_of(subscription) != Order::Feed
            && !stage.healed.get()
            && key_of(events[0].publish).unwrap_or(KEYS)
                == (subscription + stage.now().as_secs() as usize / 4) % (KEYS + 1);
        let place = stage.history.borrow().arrivals.len();
        stage.history.borrow_mut().arrivals.push(Arrival { subscription, at: stage.now(), events, accepted_at: None });
        let one_in = |kind: usize, chances| {
            subscription % kind == 0 && !stage.healed.get() && random.borrow_mut().random_ratio(1, chances)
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
            stage.history.borrow_mut().arrivals[place].accepted_at = Some(stage.now());
            connection.answer(ACCEPTED).await?;
        }
    }
}

#[derive(Deserialize)]
struct Body<'a> {
    id: Option<&'a str>,
    #[serde(borrow)]
    data: &'a RawValue,
}

fn read(request: &Request) -> Option<(usize, Vec<Carried>)> {
    let subscription = request.target.strip_prefix('/')?.parse().ok().filter(|number| *number < SUBSCRIPTIONS)?;
    let header = |name| request.header(name);
    let is_signed = header("webhook-signature")
        == signature::standard(header("webhook-id"), header("webhook-timestamp"), request.body)
        || header("x-arkvory-signature") == signature::arkvory(SECRET, header("x-arkvory-timestamp"), request.body);
    let whole: &RawValue = serde_json::from_slice(request.body).ok().filter(|_| is_signed)?;
    let parts = match serde_json::from_str(whole.get()).ok()? {
        Body { id: None, data } => serde_json::from_str(data.get()).ok()?,
        Body { .. } => vec![whole],
    };
    let carried = |part: &RawValue| {
        let Body { id, data } = serde_json::from_str(part.get()).ok()?;
        let sequence = id?.strip_prefix(&format!("r{}:", repository_of(subscription)))?.parse().ok()?;
        let publish = data.get().strip_prefix("{\"n\":")?.split(',').next()?.parse().ok()?;
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(part.get());
        (data.get() == super::publishers::data(publish)).then_some(Carried { sequence, publish, digest })
    };
    Some((
        subscription,
        parts.into_iter().map(carried).collect::<Option<Vec<_>>>().filter(|events| !events.is_empty())?,
    ))
}
