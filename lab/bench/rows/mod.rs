//! What is measured, and the target of each figure.

mod delivery;
mod footprint;
mod history;
mod latency;
mod neighbours;
mod parallel;
mod publishing;
mod scale;

use std::collections::HashMap;
use std::time::Duration;

use clap::ValueEnum;

pub use self::neighbours::Trouble;
use super::figures::Figure;
use super::testbed::{Drained, Testbed};
use super::{Options, bare};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Row {
    /// A backlog for 1 subscription
    Drain,
    /// A backlog for 16 subscriptions
    #[value(name = "drain-16")]
    Drain16,
    /// A backlog for 1 subscription, in batches of 100
    Batch,
    /// 16 HTTP publishers of single events, end to end
    Http,
    /// 64 HTTP publishers of single events, to receivers that take 50 ms
    HttpSlow,
    /// 16 SQL publishers, against a plain insert
    Sql,
    /// From publishing to arrival, at 50 events a second
    Latency,
    /// The same after a quiet minute
    Quiet,
    /// The same with a transaction held open through a million events
    OldTransaction,
    /// 100 subscriptions whose receivers take 50 ms
    Slow,
    /// 1 subscription in the order key, whose receiver takes 50 ms
    KeysSlow,
    /// The same over TLS
    KeysTls,
    /// The same with a million events behind a stuck key
    KeysStuck,
    /// 1 subscription in the order key, whose receiver answers at once
    KeyDistribution,
    /// Memory when idle, and when draining events of 1 MiB
    Memory,
    /// 10,000 idle subscriptions
    Idle,
    /// Ten times the backlog, and ten times the history
    Tenfold,
    /// Finding events and attempts among a million of each
    Lookups,
    /// Resending and erasing events
    Resend,
    /// Changing the secret key of a million response bodies
    Rekey,
    /// One repository's deliveries and publishes while another causes trouble
    Neighbours,
    /// Calls, a restart and scrapes among 100,000 subscriptions
    Scale,
    /// 8 subscriptions against 1, with a round trip of 2 ms to the database
    FarDatabase,
}

/// One pass over the rows. Each baseline is measured once in a pass, and then reused.
pub struct Run<'a> {
    options: &'a Options,
    bare_rates: HashMap<u64, f64>,
    plain_drain: Option<Drained>,
}

impl<'a> Run<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, bare_rates: HashMap::new(), plain_drain: None }
    }

    pub async fn measure(&mut self, row: Row) -> anyhow::Result<Vec<Figure>> {
        match row {
            Row::Drain => delivery::one(self).await,
            Row::Drain16 => delivery::sixteen(self).await,
            Row::Batch => delivery::batched(self).await,
            Row::Slow => delivery::slow(self).await,
            Row::KeysSlow => parallel::slow(self).await,
            Row::KeysTls => parallel::over_tls(self).await,
            Row::KeysStuck => parallel::behind_a_stuck_key(self).await,
            Row::KeyDistribution => parallel::loopback(self).await,
            Row::Tenfold => delivery::tenfold(self).await,
            Row::Lookups => history::lookups(self).await,
            Row::Resend => history::resend_and_erase(self).await,
            Row::Rekey => history::rekey(self).await,
            Row::Http => publishing::http(self).await,
            Row::HttpSlow => publishing::http_to_slow_receivers(self).await,
            Row::Sql => publishing::sql(self).await,
            Row::Latency => latency::steady(self).await,
            Row::Quiet => latency::after_quiet(self).await,
            Row::OldTransaction => latency::with_old_transaction(self).await,
            Row::Memory => footprint::memory(self).await,
            Row::Idle => footprint::idle(self).await,
            Row::Neighbours => neighbours::measure(self).await,
            Row::Scale => scale::measure(self).await,
            Row::FarDatabase => delivery::far_database(self).await,
        }
    }

    async fn testbed(&self) -> anyhow::Result<Testbed> {
        Testbed::new(self.options).await
    }

    async fn bare_rate(&mut self, connections: u64) -> anyhow::Result<f64> {
        if !self.bare_rates.contains_key(&connections) {
            let rate = bare::rate(connections, self.count(50_000 + 10_000 * connections) / connections).await?;
            self.bare_rates.insert(connections, rate);
        }
        Ok(self.bare_rates[&connections])
    }

    /// Scales a number of events down to a tenth under `--short`.
    fn count(&self, full: u64) -> u64 {
        if self.options.short { full / 10 } else { full }
    }

    fn seconds(&self, full: u64) -> Duration {
        Duration::from_millis(self.count(full * 1000))
    }
}
