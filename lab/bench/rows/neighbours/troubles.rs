//! The troubles: what each needs beforehand, and how it is caused.

use std::future::pending;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use awc::http::Method;
use clap::ValueEnum;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::clients::{self, Counter};
use super::receivers::BadReceiver;
use crate::bench::testbed::{Backlog, EVENT_BYTES, Testbed};
use crate::common::api::Api;

/// The most subscriptions that a tenant may have.
const SUBSCRIPTIONS: usize = 20;
/// A run counts only if at least 1,024 connections were opened, so a few more are tried.
const IDLE_CONNECTIONS: usize = 1100;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Trouble {
    /// 20 subscriptions whose 1,000 actions match nothing, replayed over 100,000 events
    Filters,
    /// 150 requests for pages of 4 MiB that are never read
    UnreadPages,
    /// 100 subscriptions with batches of 4 MiB, whose receiver never reads
    StalledBatches,
    /// 20 subscriptions that park every event of a 12 MiB feed, replayed
    Parking,
    /// 3 uploads of 16 MiB that are held open
    OpenUploads,
    /// 64 readers of pages of 4 MiB
    FastReaders,
    /// 1,100 idle connections with no token
    IdleConnections,
}

impl Trouble {
    pub fn name(self) -> &'static str {
        match self {
            Self::Filters => "filters",
            Self::UnreadPages => "unread pages",
            Self::StalledBatches => "stalled batches",
            Self::Parking => "parking",
            Self::OpenUploads => "open uploads",
            Self::FastReaders => "fast readers",
            Self::IdleConnections => "idle connections",
        }
    }
}

pub struct Troublemaker {
    trouble: Trouble,
    tenants: Vec<Tenant>,
    receiver: BadReceiver,
    /// How many of its calls, uploads or connections got through.
    accepted: Counter,
}

struct Tenant {
    repository: String,
    token: String,
    subscriptions: Vec<String>,
}

impl Troublemaker {
    /// Creates the feeds, tokens and subscriptions. Nothing is sent yet, because subscriptions start at the end of
    /// their feeds.
    pub async fn prepare(testbed: &Testbed, trouble: Trouble) -> anyhow::Result<Self> {
        let receiver = match trouble {
            Trouble::StalledBatches => BadReceiver::stalling().await?,
            _ => BadReceiver::refusing().await?,
        };
        let (repositories, events, event_bytes) = match trouble {
            Trouble::Filters => (1, 100_000, EVENT_BYTES),
            Trouble::UnreadPages | Trouble::FastReaders => (1, 600, 10_000),
            Trouble::StalledBatches => (5, 600, 10_000),
            Trouble::Parking => (1, 1024, 12 << 10),
            Trouble::OpenUploads | Trouble::IdleConnections => (1, 0, EVENT_BYTES),
        };
        let role = if trouble == Trouble::OpenUploads { "publish" } else { "manage" };
        let mut tenants = Vec::new();
        for repository in (0..repositories).map(|number| format!("noisy-{number}")) {
            testbed.fill(&repository, Backlog { event_bytes, ..Backlog::new(0, events) }).await?;
            let token = testbed.worker.api.create_token(role, &repository).await?;
            let mut tenant = Tenant { repository, token, subscriptions: Vec::new() };
            if let Some(fields) = subscription_fields(trouble) {
                tenant.subscribe(testbed.worker.api.address, fields, &receiver).await?;
            }
            tenants.push(tenant);
        }
        Ok(Self { trouble, tenants, receiver, accepted: Counter::default() })
    }

    /// Causes the trouble until the future is dropped. Returns only if the worker gives an unexpected answer.
    pub async fn cause(&self, worker: SocketAddr) -> anyhow::Result<()> {
        try_join_all(self.tenants.iter().map(|tenant| self.cause_as(tenant, worker))).await?;
        pending().await
    }

    async fn cause_as(&self, tenant: &Tenant, worker: SocketAddr) -> anyhow::Result<()> {
        let (Tenant { repository, token, subscriptions }, accepted) = (tenant, &self.accepted);
        let (api, page) = (Api::new(worker, token), format!("/repositories/{repository}/changes?limit=1000"));
        let replay = async |id| {
            let path = format!("/subscriptions/{id}/replay");
            clients::call_until_accepted(&api, Method::POST, &path, r#"{"after":"0"}"#, accepted).await
        };
        match self.trouble {
            Trouble::Filters | Trouble::Parking => {
                repeat(SUBSCRIPTIONS, async |number| replay(&subscriptions[number]).await).await
            }
            Trouble::StalledBatches => try_join_all(subscriptions.iter().map(replay)).await.map(drop),
            Trouble::UnreadPages => {
                repeat(150, async |_| clients::leave_unread(worker, token, &page, accepted).await).await
            }
            Trouble::OpenUploads => {
                repeat(3, async |_| clients::hold_upload(worker, token, repository, accepted).await).await
            }
            Trouble::FastReaders => {
                repeat(64, async |_| clients::call_until_accepted(&api, Method::GET, &page, "", accepted).await).await
            }
            Trouble::IdleConnections => {
                repeat(IDLE_CONNECTIONS, async |_| clients::stay_idle(worker, accepted).await).await
            }
        }
    }

    pub fn check_that_it_happened(&self) -> anyhow::Result<()> {
        let (accepted, least) = (self.accepted.get(), if self.trouble == Trouble::IdleConnections { 1024 } else { 1 });
        ensure!(accepted >= least, "only {accepted} of the troublemaker's calls got through");
        match self.trouble {
            Trouble::StalledBatches | Trouble::Parking => ensure!(self.receiver.was_called(), "nothing was sent"),
            _ => ensure!(!self.receiver.was_called(), "an event was sent that nothing should have matched"),
        }
        Ok(())
    }
}

/// Returns `None` for a trouble that needs no subscriptions.
fn subscription_fields(trouble: Trouble) -> Option<Value> {
    // These actions are as long as the events' action, so that comparing lengths does not rule them out.
    let actions = (0..1000).map(|number| format!("order.{number:04}"));
    match trouble {
        Trouble::Filters => Some(json!({ "batch": 1000, "actions": Vec::from_iter(actions) })),
        Trouble::StalledBatches => Some(json!({ "batch": 1000 })),
        Trouble::Parking => Some(json!({ "retry": { "limit": 0 } })),
        _ => None,
    }
}

impl Tenant {
    async fn subscribe(&mut self, worker: SocketAddr, mut fields: Value, receiver: &BadReceiver) -> anyhow::Result<()> {
        (fields["repository"], fields["url"]) = (json!(self.repository), json!(receiver.url()));
        let api = Api::new(worker, &self.token);
        for _ in 0..SUBSCRIPTIONS {
            let created = api.call(Method::POST, "/subscriptions", fields.to_string()).await?;
            self.subscriptions.push(created["id"].as_str().context("the subscription has no id")?.to_owned());
        }
        Ok(())
    }
}

/// Runs so many loops at once, each of which repeats the step with its own number.
async fn repeat(loops: usize, step: impl AsyncFn(usize) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let run = async |number| -> anyhow::Result<()> {
        loop {
            step(number).await?;
        }
    };
    try_join_all((0..loops).map(run)).await.map(drop)
}
