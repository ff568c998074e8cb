//! An operator who erases, resends and changes orders until the faults are over, through any worker.

use std::rc::Rc;
use std::time::Duration;

use actix_rt::task::JoinHandle;
use awc::http::Method;
use chrono::{DateTime, TimeDelta, Utc};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::common::api::was_refused;
use crate::traffic::history::{Arrival, Order, ReceivedEvent, repository_of};
use crate::traffic::operations::{Erasure, ErasureTarget, OrderChange, Resend, Selection};
use crate::traffic::{Traffic, WORKERS, order_fields};

/// Subscriptions of every order, one of them with a filter. None sends batches.
const RESENDING: [usize; 4] = [20, 21, 33, 43];
/// Two subscriptions that start in the order `key`, and two that start in `none`.
const CHANGING: [usize; 4] = [40, 41, 46, 47];
/// A bulk resend covers this long a period before the latest event that was delivered.
const RESENT_PERIOD: TimeDelta = TimeDelta::milliseconds(1500);
/// How many of the latest requests an event is picked from.
const RECENT_REQUESTS: usize = 2000;

pub fn start(traffic: &Rc<Traffic>, random: &mut StdRng) -> Vec<JoinHandle<()>> {
    let mut operator = || Operator { traffic: traffic.clone(), random: StdRng::seed_from_u64(random.random()) };
    let mut tasks = vec![actix_rt::spawn(operator().erase()), actix_rt::spawn(operator().erase())];
    tasks.extend(RESENDING.map(|subscription| actix_rt::spawn(operator().resend(subscription))));
    tasks.extend(CHANGING.map(|subscription| actix_rt::spawn(operator().change_order(subscription))));
    tasks
}

struct Operator {
    traffic: Rc<Traffic>,
    random: StdRng,
}

impl Operator {
    /// Pauses for up to this long, and returns whether the faults go on.
    async fn rest(&mut self, most: Duration) -> bool {
        sleep(most.mul_f64(self.random.random())).await;
        !self.traffic.healed.get()
    }

    async fn call(&mut self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let api = self.traffic.apis.borrow()[self.random.random_range(0..WORKERS)].clone();
        api.call(method, path, body.map(|body| body.to_string()).unwrap_or_default()).await
    }

    /// The subscription and the last event of the latest request of this kind.
    fn latest(&self, is_wanted: impl Fn(&Arrival, &ReceivedEvent) -> bool) -> Option<(usize, ReceivedEvent)> {
        let history = self.traffic.history.borrow();
        history.arrivals.iter().rev().take(RECENT_REQUESTS).find_map(|arrival| {
            let event = arrival.events.last().filter(|event| is_wanted(arrival, event))?;
            Some((arrival.subscription, *event))
        })
    }

    /// Erases what is being sent right now: an event that was just refused or has just arrived, or its whole key.
    /// Events about rows are spared, since their last one is compared with the row.
    async fn erase(mut self) {
        while self.rest(Duration::from_secs(3)).await {
            let must_be_refused = self.random.random_bool(0.5);
            let picked = self.latest(|arrival, event| {
                let history = self.traffic.history.borrow();
                let has_no_row = history.publishes.get(event.publish).is_some_and(|publish| publish.row.is_none());
                has_no_row && (!must_be_refused || arrival.accepted_at.is_none())
            });
            let Some((subscription, event)) = picked else { continue };
            let repository = repository_of(subscription);
            let key = self.traffic.history.borrow().key_of(event.publish);
            let (target, suffix) = match key.filter(|_| self.random.random_bool(0.5)) {
                Some(key) => (ErasureTarget::Key { repository, key }, format!("?key=k{key}")),
                None => (ErasureTarget::Event(event.publish), format!("/{}", event.sequence)),
            };
            let (began, path) = (self.traffic.now(), format!("/repositories/r{repository}/events{suffix}"));
            let succeeded = self.call(Method::DELETE, &path, None).await.is_ok();
            let erasure = Erasure { target, began, ended: self.traffic.now(), succeeded };
            self.traffic.history.borrow_mut().erasures.push(erasure);
        }
    }

    async fn resend(mut self, subscription: usize) {
        let path = format!("/subscriptions/s{subscription}/resend");
        while self.rest(Duration::from_secs(5)).await {
            let accepted = self.latest(|it, _| it.subscription == subscription && it.accepted_at.is_some());
            let Some((_, event)) = accepted else { continue };
            let began = self.traffic.now();
            let timestamp = event.stamp.and_then(DateTime::from_timestamp_micros);
            let (selection, body) = match timestamp.filter(|_| self.random.random_bool(0.5)) {
                Some(until) => period_before(until),
                None => (Selection::Sequence(event.sequence), json!({"sequence": event.sequence.to_string()})),
            };
            let delivered = match (self.call(Method::POST, &path, Some(body)).await, &selection) {
                (Ok(attempt), Selection::Sequence(_)) => Some(usize::from(attempt["outcome"] == "success")),
                (Ok(begun), Selection::Period(_)) => self.wait_for_resend(&path, begun).await,
                (Err(error), _) if was_refused(&error) => continue,
                (Err(_), _) => None,
            };
            let result = delivered.map(|count| (self.traffic.now(), count));
            self.traffic.history.borrow_mut().resends.push(Resend { subscription, selection, began, result });
        }
    }

    /// Returns how many events a bulk resend delivered, if its end is seen.
    async fn wait_for_resend(&mut self, path: &str, mut shown: Value) -> Option<usize> {
        while shown["state"] == "running" {
            if !self.rest(Duration::from_millis(400)).await {
                return None;
            }
            // After a promotion, the API may show an earlier resend.
            shown =
                self.call(Method::GET, path, None).await.ok().filter(|next| next["startedAt"] == shown["startedAt"])?;
        }
        shown["delivered"].as_u64()?.try_into().ok()
    }

    async fn change_order(mut self, subscription: usize) {
        let weakest = self.traffic.history.borrow().order_of(subscription);
        let orders = [Order::Feed, Order::Key, Order::None].into_iter().filter(|order| *order <= weakest);
        while self.rest(Duration::from_secs(6)).await {
            let began = self.traffic.now();
            let present = self.traffic.history.borrow().order_at(subscription, began);
            let others = Vec::from_iter(orders.clone().filter(|order| *order != present));
            let order = others[self.random.random_range(0..others.len())];
            let place = self.traffic.history.borrow().order_changes.len();
            let change = OrderChange { subscription, order, began, acknowledged_at: None };
            self.traffic.history.borrow_mut().order_changes.push(change);
            let path = format!("/subscriptions/s{subscription}");
            if self.call(Method::PATCH, &path, Some(order_fields(order))).await.is_ok() {
                self.traffic.history.borrow_mut().order_changes[place].acknowledged_at = Some(self.traffic.now());
            }
        }
    }
}

/// Selects the events of the moments before `until`, and returns the request for that too.
fn period_before(until: DateTime<Utc>) -> (Selection, Value) {
    let since = until - RESENT_PERIOD;
    (Selection::Period(since.timestamp_micros()..until.timestamp_micros()), json!({"since": since, "until": until}))
}
