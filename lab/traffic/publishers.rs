//! Applications that publish until the faults are over, and record the outcome of each publish.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use actix_rt::task::JoinHandle;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::api::sequence_in;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::history::{KEPT_REPOSITORIES, Outcome, Publish, REPOSITORIES};
use super::{Traffic, WORKERS};
use crate::common::database::Database;

/// The number of HTTP publishers, and also of SQL publishers.
const PUBLISHERS: u32 = 4;
const EVENTS_AT_ONCE: Range<usize> = 1..6;

/// The data of a publish. Its spacing and its `1.10` would not survive being parsed and serialized again.
pub fn data(number: usize) -> String {
    format!(r#"{{"n":{number},  "price":1.10, "pad":"{}"}}"#, "x".repeat(number % 300))
}

pub fn start(traffic: &Rc<Traffic>, database: Database, rate: u32, random: &mut StdRng) -> Vec<JoinHandle<()>> {
    let mut publisher = || Publisher {
        traffic: traffic.clone(),
        random: StdRng::seed_from_u64(random.random()),
        // A request or transaction has three events on average.
        rest: Duration::from_secs(1) * 2 * PUBLISHERS * 3 / rate,
    };
    let pair = |_| [actix_rt::spawn(publisher().over_http()), actix_rt::spawn(publisher().over_sql(database))];
    (0..PUBLISHERS).flat_map(pair).collect()
}

struct Publisher {
    traffic: Rc<Traffic>,
    random: StdRng,
    rest: Duration,
}

impl Publisher {
    /// Pauses, and adds the next few events to the history. Returns their repository, and each one's number and action,
    /// or `None` once the faults are over.
    async fn next(&mut self, by_sql: bool) -> Option<(String, Vec<(usize, &'static str)>)> {
        sleep(self.rest.mul_f64(2.0 * self.random.random::<f64>())).await;
        let (repository, count) = (self.random.random_range(0..REPOSITORIES), self.random.random_range(EVENTS_AT_ONCE));
        let publishes = &mut self.traffic.history.borrow_mut().publishes;
        let events = (0..count).filter(|_| !self.traffic.healed.get()).map(|_| {
            let is_rare = self.random.random_ratio(1, 5);
            publishes.push(Publish { is_rare, by_sql, ..Publish::new(repository, self.traffic.now()) });
            (publishes.len() - 1, if is_rare { "rare" } else { "usual.event" })
        });
        Some((format!("r{repository}"), Vec::from_iter(events))).filter(|(_, events)| !events.is_empty())
    }

    fn key(&self, publish: usize) -> Option<usize> {
        self.traffic.history.borrow().key_of(publish)
    }

    /// An idempotency key lasts only as long as its event, and a fault may hold a request back for longer than the
    /// retention.
    fn keeps_idempotency_keys(&self, publish: usize) -> bool {
        let history = self.traffic.history.borrow();
        !history.has_retention || history.publishes[publish].repository < KEPT_REPOSITORIES
    }

    fn settle(&self, events: &[(usize, &str)], outcome: Outcome) {
        self.record(events, |_, publish| publish.outcome = outcome);
    }

    /// Applies `change` to each of these events in the history, passing it the event's index in `events`.
    fn record(&self, events: &[(usize, &str)], change: impl Fn(usize, &mut Publish)) {
        let publishes = &mut self.traffic.history.borrow_mut().publishes;
        events.iter().enumerate().for_each(|(place, (number, _))| change(place, &mut publishes[*number]));
    }

    /// Many requests have idempotency keys, and are tried on another worker if they fail.
    async fn over_http(mut self) {
        while let Some((repository, events)) = self.next(false).await {
            let keyed = self.random.random_bool(0.75) && self.keeps_idempotency_keys(events[0].0);
            let bodies = events.iter().map(|(number, action)| {
                let key = if keyed { format!("\"{number}\"") } else { "null".into() };
                let ordering = self.key(*number).map(|key| format!(r#","key":"k{key}""#)).unwrap_or_default();
                format!(r#"{{"action":"{action}","data":{},"idempotencyKey":{key}{ordering}}}"#, data(*number))
            });
            let body = format!("[{}]", Vec::from_iter(bodies).join(","));
            for requests in 1..=if keyed { 3 } else { 1 } {
                self.record(&events, |_, publish| publish.requests = requests);
                let api = self.traffic.apis.borrow()[self.random.random_range(0..WORKERS)].clone();
                if let Ok(Ok(answer)) =
                    timeout(Duration::from_millis(500), api.publish(&repository, body.clone())).await
                {
                    self.settle(&events, Outcome::Acknowledged(self.traffic.now()));
                    self.record(&events, |place, publish| publish.receipt = sequence_in(&answer["items"][place]));
                    break;
                }
            }
        }
    }

    async fn over_sql(mut self, database: Database) {
        let mut connection = None;
        while let Some((repository, events)) = self.next(true).await {
            self.settle(&events, Outcome::RolledBack);
            let transaction = async {
                let client = if let Some(kept) = connection.take() { kept } else { database.connect().await? };
                self.transact(&client, &repository, &events).await.map(|()| client)
            };
            match transaction.await {
                Ok(client) => connection = Some(client),
                Err(error) => {
                    self.traffic.history.borrow_mut().sql_errors.push(format!("{:#}", anyhow::Error::from(error)))
                }
            }
        }
    }

    /// Some transactions roll back, and some stay open while many others commit.
    async fn transact(
        &mut self,
        client: &Client,
        repository: &str,
        events: &[(usize, &str)],
    ) -> Result<(), tokio_postgres::Error> {
        let calls = events.iter().map(|(number, action)| {
            let key = self.key(*number).map(|key| format!(", key => 'k{key}'")).unwrap_or_default();
            format!("SELECT hookrail.publish('{repository}', '{action}', '{}'{key});", data(*number))
        });
        let began = Instant::now();
        client.batch_execute(&format!("BEGIN; {}", String::from_iter(calls))).await?;
        let publishing = began.elapsed();
        if self.random.random_ratio(1, 100) {
            sleep(Duration::from_millis(self.random.random_range(200..3000))).await;
        }
        let ending = Instant::now();
        if self.random.random_ratio(6, 7) {
            self.settle(events, Outcome::Unknown);
            client.batch_execute("COMMIT").await?;
            self.settle(events, Outcome::Acknowledged(self.traffic.now()));
        } else {
            client.batch_execute("ROLLBACK").await?;
        }
        let longest = &mut self.traffic.history.borrow_mut().longest_sql;
        *longest = (publishing + ending.elapsed()).max(*longest);
        Ok(())
    }
}
