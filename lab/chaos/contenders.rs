//! Transactions that race to write one row, and publish its new state wherever an application might.

use std::rc::Rc;
use std::time::Duration;

use actix_rt::task::JoinHandle;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_postgres::{Client, Error};

use crate::common::database::Database;
use crate::traffic::Traffic;
use crate::traffic::history::{KEYS, Outcome, Publish, REPOSITORIES, ROWS};
use crate::traffic::publishers::data;

const CONTENDERS: usize = 3;
/// A race has about six events. One race for this many events of the other publishers adds a tenth to the load.
/// At low rates there are more, so that a short run has enough.
const OTHER_EVENTS_PER_RACE: u32 = 60;

#[derive(Clone, Copy)]
enum Statement {
    /// Publishes the transaction's next event.
    Call,
    /// Publishes an event that the next statement rolls back.
    CallInVain,
    /// Writes the row, and waits for its lock.
    Update,
    Other(&'static str),
}

use Statement::{Call, CallInVain, Other, Update};

const TRANSACTIONS: [&[Statement]; 7] = [
    &[Call, Update],
    &[Call, Call, Call, Update],
    &[Update, Call],
    &[Call, Update, Call],
    &[Other("SAVEPOINT a"), Call, Other("RELEASE a"), Call, Update],
    &[Other("SAVEPOINT a"), CallInVain, Other("ROLLBACK TO a"), Call, Update],
    &[Other("SET CONSTRAINTS ALL IMMEDIATE"), Call, Update],
];

pub fn start(traffic: &Rc<Traffic>, database: Database, rate: u32, random: &mut StdRng) -> JoinHandle<()> {
    let (traffic, mut random) = (traffic.clone(), StdRng::seed_from_u64(random.random()));
    let rest = Duration::from_secs(1) * OTHER_EVENTS_PER_RACE / rate.max(2 * OTHER_EVENTS_PER_RACE);
    actix_rt::spawn(async move {
        let mut contenders = [(); CONTENDERS].map(|()| Contender {
            traffic: &traffic,
            random: StdRng::seed_from_u64(random.random()),
            database,
            connection: None,
        });
        while !traffic.healed.get() {
            let (repository, row) = (random.random_range(0..REPOSITORIES), random.random_range(0..ROWS));
            join_all(contenders.iter_mut().map(|contender| contender.race(repository, row))).await;
            sleep(rest.mul_f64(2.0 * random.random::<f64>())).await;
        }
    })
}

struct Contender<'a> {
    traffic: &'a Traffic,
    random: StdRng,
    database: Database,
    connection: Option<Client>,
}

impl Contender<'_> {
    async fn race(&mut self, repository: usize, row: usize) {
        if let Err(error) = self.transact(repository, row).await {
            self.traffic.history.borrow_mut().sql_errors.push(format!("{:#}", anyhow::Error::from(error)));
        }
    }

    async fn pause(&mut self) {
        sleep(Duration::from_millis(self.random.random_range(0..25))).await;
    }

    async fn transact(&mut self, repository: usize, row: usize) -> Result<(), Error> {
        let client = if let Some(kept) = self.connection.take() { kept } else { self.database.connect().await? };
        let statements = TRANSACTIONS[self.random.random_range(0..TRANSACTIONS.len())];
        let this_row = format!("repository = {repository} AND number = {row}");
        let mut events = Vec::new();
        client.batch_execute("BEGIN").await?;
        for statement in statements {
            self.pause().await;
            match statement {
                Call => events.push(self.publish(&client, repository, row).await?),
                CallInVain => _ = self.publish(&client, repository, row).await?,
                Update => client.batch_execute(&format!("UPDATE lab.rows SET state = NULL WHERE {this_row}")).await?,
                Other(sql) => client.batch_execute(sql).await?,
            }
        }
        // The row is locked, so the positions in lab.row_commits rise in commit order.
        let records = events.iter().map(|event| {
            format!(
                "INSERT INTO lab.row_commits (repository, number, publish) VALUES ({repository}, {row}, {event});
                 UPDATE lab.rows SET state = {event} WHERE {this_row};"
            )
        });
        client.batch_execute(&String::from_iter(records)).await?;
        if self.random.random_ratio(9, 10) {
            self.settle(&events, Outcome::Unknown);
            client.batch_execute("COMMIT").await?;
            self.settle(&events, Outcome::Acknowledged(self.traffic.now()));
        } else {
            client.batch_execute("ROLLBACK").await?;
        }
        self.connection = Some(client);
        Ok(())
    }

    /// Returns the number of the publish, which counts as rolled back until its commit is sent.
    async fn publish(&self, client: &Client, repository: usize, row: usize) -> Result<usize, Error> {
        let number = self.traffic.history.borrow().publishes.len();
        let usual = Publish::new(repository, self.traffic.now());
        let publish = Publish { by_sql: true, outcome: Outcome::RolledBack, row: Some(row), ..usual };
        self.traffic.history.borrow_mut().publishes.push(publish);
        let (data, key) = (data(number), KEYS + row);
        let call = format!("SELECT hookrail.publish('r{repository}', 'usual.row', '{data}', key => 'k{key}')");
        client.batch_execute(&call).await?;
        self.traffic.history.borrow_mut().publishes[number].called_at = Some(self.traffic.now());
        Ok(number)
    }

    fn settle(&self, events: &[usize], outcome: Outcome) {
        for event in events {
            self.traffic.history.borrow_mut().publishes[*event].outcome = outcome;
        }
    }
}
