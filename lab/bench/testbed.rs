//! A new database with one worker, and the steps that several measurements share.

use anyhow::{Context, anyhow, ensure};
use awc::http::Method;
use futures_util::future::try_join_all;
use rig::api::authorization;
use rig::postgres::Server;
use rig::process::Signal;
use rig::procfs;
use rig::wait::{WAIT_LIMIT, wait_until};
use serde_json::json;
use tokio_postgres::Client;

use super::Options;
use super::keys::KeyDistribution;
use super::receiver::{Receiver, ReceiverMode, clock};
use crate::common::database::Database;
use crate::common::new_scratch;
use crate::common::worker::{Worker, WorkerConfig, new_token};

pub const REPOSITORY: &str = "bench";
pub const ACTION: &str = "order.paid";
pub const EVENT_BYTES: usize = 200;

/// JSON of exactly this many bytes. It holds the time when it was made, and random text that does not compress.
pub fn data(bytes: usize) -> String {
    let start = format!(r#"{{"sent":{:.6},"text":""#, clock());
    let text: String =
        rand::random_iter::<u8>().take(bytes - start.len() - 2).map(|n| char::from(b'a' + n % 26)).collect();
    format!(r#"{start}{text}"}}"#)
}

pub fn event(bytes: usize) -> String {
    format!(r#"{{"action":"{ACTION}","data":{}}}"#, data(bytes))
}

pub fn with_key(event: &str, key: Option<String>) -> String {
    match key {
        Some(key) => format!(r#"{{"key":"{key}",{}"#, &event[1..]),
        None => event.to_owned(),
    }
}

pub fn publish_statement() -> String {
    format!("SELECT hookrail.publish('{REPOSITORY}', '{ACTION}', $1::text)")
}

pub struct Testbed {
    pub worker: Worker,
    pub sql: Client,
    pub postgres: Server,
    pub config: WorkerConfig,
    subscriptions: Vec<String>,
}

/// The subscriptions, the events and the receiver of one measurement.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub subscriptions: u64,
    pub events: u64,
    /// How many of the events are waited for and timed.
    pub timed: u64,
    pub event_bytes: usize,
    pub batch: Option<u32>,
    /// If this is set, the subscriptions have the order `key` and this concurrency.
    pub concurrency: Option<u32>,
    pub keys: KeyDistribution,
    pub mode: ReceiverMode,
}

impl Backlog {
    pub fn new(subscriptions: u64, events: u64) -> Self {
        Self {
            subscriptions,
            events,
            timed: events,
            event_bytes: EVENT_BYTES,
            batch: None,
            concurrency: None,
            keys: KeyDistribution::None,
            mode: ReceiverMode::default(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Drained {
    /// Events a second, over all subscriptions.
    pub rate: f64,
    pub peak_memory: f64,
}

impl Testbed {
    pub async fn new(options: &Options) -> anyhow::Result<Self> {
        Self::with_flags(options, Vec::new()).await
    }

    /// Like [`Self::new`], with a worker that lets tenants' subscriptions reach the lab's receivers.
    pub async fn for_tenants(options: &Options) -> anyhow::Result<Self> {
        Self::with_flags(options, vec!["--tenant-allow-private=loopback".into()]).await
    }

    async fn with_flags(options: &Options, flags: Vec<String>) -> anyhow::Result<Self> {
        let scratch = new_scratch(options.logs.as_deref())?;
        // The benchmark measures PostgreSQL with its default settings, which include fsync.
        let postgres = Server::start(scratch.clone(), "").await?;
        let (binary, database) = (options.binary.clone(), Database::at(postgres.port));
        let config = WorkerConfig { binary, scratch, name: "worker".into(), database, token: new_token(), flags };
        let (worker, sql) = (config.start().await?, config.database.connect().await?);
        Ok(Self { worker, sql, postgres, config, subscriptions: Vec::new() })
    }

    pub async fn stop_worker(&mut self) -> anyhow::Result<()> {
        let status = self.worker.end(Signal::SIGTERM).await?;
        ensure!(status.success(), "the worker stopped with {status}");
        Ok(())
    }

    /// Returns a client that has both the admin token and a sign-in to the console.
    pub async fn sign_in(&self) -> anyhow::Result<awc::Client> {
        let (token, builder) = (&self.config.token, || awc::Client::builder().disable_redirects().timeout(WAIT_LIMIT));
        let sign_in = builder().finish().post(format!("http://{}/sign-in", self.worker.api.address));
        let answer = sign_in.send_body(format!("token={token}")).await.map_err(|error| anyhow!("{error}"))?;
        let cookie = answer.headers().get("set-cookie").context("no cookie")?.to_str()?.split(';').next();
        let client = builder()
            .add_default_header(("cookie", cookie.unwrap_or_default()))
            .add_default_header(("authorization", authorization(token)))
            .finish();
        Ok(client)
    }

    pub async fn wait_until_running(&self, subscriptions: usize) -> anyhow::Result<()> {
        wait_until("subscriptions to start", async || Ok(self.worker.log().running.len() >= subscriptions)).await
    }

    /// Deletes the present subscriptions, and creates those that `like` describes, with a new receiver.
    pub async fn subscribe(&mut self, like: Backlog) -> anyhow::Result<Receiver> {
        let Backlog { subscriptions: count, batch, concurrency, mode, .. } = like;
        self.each_subscription(Method::DELETE, "", "").await?;
        let receiver = Receiver::start(&self.config.scratch, mode).await?;
        let series: u32 = rand::random();
        self.subscriptions = (0..count).map(|number| format!("s{series}-{number}")).collect();
        for id in &self.subscriptions {
            let mut fields = json!({ "id": id, "repository": REPOSITORY, "url": receiver.url(id), "batch": batch });
            if let Some(certificate) = receiver.certificate() {
                fields["ca"] = json!(certificate);
            }
            if let Some(concurrency) = concurrency {
                (fields["order"], fields["concurrency"]) = (json!("key"), json!(concurrency));
            }
            self.worker.api.subscribe(fields).await?;
        }
        let all_run = || self.subscriptions.iter().all(|id| self.worker.log().running.contains(id));
        wait_until("subscriptions to start", async || Ok(all_run())).await?;
        Ok(receiver)
    }

    /// Builds the backlog behind paused subscriptions, and times it from the call that resumes them.
    pub async fn drain(&mut self, backlog: Backlog) -> anyhow::Result<Drained> {
        let receiver = self.subscribe(backlog).await?;
        self.drain_to(&receiver, backlog, 0).await
    }

    /// As [`Self::drain`], for the present subscriptions, whose receiver has counted `earlier` events.
    pub async fn drain_to(&mut self, receiver: &Receiver, backlog: Backlog, earlier: u64) -> anyhow::Result<Drained> {
        self.publish_paused(backlog).await?;
        let began = self.resume_in_a_new_worker().await?;
        let tally = match backlog.timed < backlog.events {
            true => receiver.wait_for_at_least(earlier + backlog.subscriptions * backlog.timed).await?,
            false => receiver.wait_for_exactly(earlier + backlog.subscriptions * backlog.events).await?,
        };
        let peak_memory = procfs::peak_memory(self.worker.id())?;
        self.each_subscription(Method::POST, "/pause", "").await?;
        Ok(Drained { rate: (tally.events - earlier) as f64 / (tally.last_at - began), peak_memory })
    }

    pub async fn publish_paused(&self, backlog: Backlog) -> anyhow::Result<()> {
        self.each_subscription(Method::POST, "/pause", "").await?;
        self.fill(REPOSITORY, backlog).await
    }

    /// Publishes the backlog's events to this repository.
    pub async fn fill(&self, repository: &str, backlog: Backlog) -> anyhow::Result<()> {
        let at_once = ((8 << 20) / backlog.event_bytes).min(1000);
        for done in (0..backlog.events).step_by(at_once) {
            let event = event(backlog.event_bytes);
            let events = (done..backlog.events).take(at_once).map(|number| with_key(&event, backlog.keys.of(number)));
            self.worker.api.publish(repository, format!("[{}]", Vec::from_iter(events).join(","))).await?;
        }
        Ok(())
    }

    /// Restarts the worker, resumes the subscriptions, and returns the time of the resume. A new process has nothing
    /// cached, and its peak memory is that of the drain alone.
    pub async fn resume_in_a_new_worker(&mut self) -> anyhow::Result<f64> {
        self.stop_worker().await?;
        self.sql.batch_execute("CHECKPOINT").await?;
        self.worker = self.config.start().await?;
        let began = clock();
        self.each_subscription(Method::POST, "/resume", "").await.map(|()| began)
    }

    pub async fn each_subscription(&self, method: Method, verb: &str, body: &str) -> anyhow::Result<()> {
        // Sixteen calls run at a time, so that a small set starts together and a large one does not flood the worker.
        for ids in self.subscriptions.chunks(16) {
            let call = async |id| {
                self.worker.api.call(method.clone(), &format!("/subscriptions/{id}{verb}"), body.into()).await
            };
            try_join_all(ids.iter().map(call)).await?;
        }
        Ok(())
    }
}
