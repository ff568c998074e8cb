//! What the fault run and the upgrade trial share: publishers, subscriptions and receivers that
//! record a history, and the check of that history.

pub mod check;
pub mod history;
pub mod losses;
pub mod operations;
pub mod publishers;
mod receivers;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use awc::http::Method;
use rig::wait::wait_until;
use serde_json::{Value, json};

use self::history::{CONCURRENCY, History, Order, REPOSITORIES, Rejoin, SUBSCRIPTIONS};
use crate::common::api::Api;
use crate::common::worker::SharedLog;

pub const WORKERS: usize = 3;

/// The state that the publishers, the receivers and the faults share.
pub struct Traffic {
    began: Instant,
    pub history: RefCell<History>,
    /// The API of each worker. An entry is replaced when its worker restarts.
    pub apis: RefCell<Vec<Api>>,
    /// Set when the faults are over. Publishers then stop, and receivers accept everything.
    pub healed: Cell<bool>,
}

/// The fields of the subscriptions, which the caller must put in the workers' files or create through the API.
pub struct Subscriptions {
    pub in_files: Vec<Value>,
    pub by_api: Vec<Value>,
}

impl Traffic {
    /// Starts the receivers.
    pub async fn start(seed: u64, has_keys: bool) -> std::io::Result<(Rc<Self>, Subscriptions)> {
        let (history, apis) = (History { has_keys, ..History::default() }.into(), RefCell::default());
        let traffic = Rc::new(Self { began: Instant::now(), history, apis, healed: false.into() });
        let receiver = format!("http://{}", receivers::listen(traffic.clone(), seed).await?);
        let fields = |number| subscription(number, traffic.history.borrow().order_of(number), &receiver);
        let mut in_files = Vec::from_iter((0..SUBSCRIPTIONS).map(fields));
        let by_api = in_files.split_off(10);
        Ok((traffic, Subscriptions { in_files, by_api }))
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Adds to the history the rejoins of a worker that has ended.
    pub fn note_rejoins(&self, log: &SharedLog) {
        for (at, running) in log.lock().rejoins.drain(..) {
            self.history.borrow_mut().rejoins.push(Rejoin { at: at - self.began, subscriptions: numbers(&running) });
        }
    }

    /// The first worker's API.
    pub fn api(&self) -> Api {
        self.apis.borrow()[0].clone()
    }

    /// Waits until every event that is committed has its sequence.
    pub async fn wait_for_sequences(&self) -> anyhow::Result<()> {
        let api = self.api();
        for repository in 0..REPOSITORIES {
            // An empty publish returns only once all earlier events have left the inbox.
            wait_until("the inbox to be empty", async || {
                Ok(api.publish(&format!("r{repository}"), "[]".into()).await.is_ok())
            })
            .await?;
        }
        Ok(())
    }

    /// Waits until only paused subscriptions have a backlog. It keeps waiting for as long as deliveries make progress.
    pub async fn drain(&self) -> anyhow::Result<()> {
        self.wait_for_sequences().await?;
        let api = self.api();
        let mut drained = false;
        while !drained {
            let before = self.history.borrow().arrivals.len();
            wait_until("the backlogs to drain", async || {
                let all = api.call(Method::GET, "/subscriptions", String::new()).await.unwrap_or_default();
                let is_done = |one: &Value| one["backlog"] == 0 || one["state"] == "paused";
                drained = all["items"].as_array().is_some_and(|all| all.iter().all(is_done));
                Ok(drained || self.history.borrow().arrivals.len() > before + 1000)
            })
            .await?;
        }
        Ok(())
    }
}

/// The fields of one subscription. Numbers 0 to 9 go in the workers' files, and 10 to 14 send batches.
fn subscription(number: usize, order: Order, receiver: &str) -> Value {
    let mut fields = json!({
        "id": format!("s{number}"),
        "repository": format!("r{}", history::repository_of(number)),
        "url": format!("{receiver}/{number}"),
        "actions": history::has_filter(number).then_some(["usual.*"]),
        "batch": (10..15).contains(&number).then_some(20),
        "retry": {"first": "20ms", "max": "200ms"},
    });
    // Version 1 has no such fields.
    if order != Order::Feed {
        let pace = order_fields(order);
        fields["order"] = pace["order"].clone();
        fields["concurrency"] = pace["concurrency"].clone();
    }
    fields
}

pub fn order_fields(order: Order) -> Value {
    match order {
        Order::Feed => json!({"order": "feed"}),
        Order::Key => json!({"order": "key", "concurrency": CONCURRENCY}),
        Order::None => json!({"order": "none", "concurrency": CONCURRENCY}),
    }
}

/// The numbers of the subscriptions that a worker runs, by its log.
pub fn running(log: &SharedLog) -> Vec<usize> {
    numbers(&log.lock().running)
}

fn numbers(ids: &HashSet<String>) -> Vec<usize> {
    ids.iter().filter_map(|id| id.strip_prefix('s')?.parse().ok()).collect()
}
