//! Checks that the workers of the old version stop all work once the schema has been migrated.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use awc::http::{Method, StatusCode};
use rig::wait::{WAIT_LIMIT, wait_until};
use rig::worker::sum_metric;
use tokio::time::sleep;
use tokio_postgres::Client;

use crate::common::api::Api;
use crate::common::worker::Worker;
use crate::traffic::WORKERS;
use crate::traffic::history::SUBSCRIPTIONS;

pub const LEASE: Duration = Duration::from_secs(15);
/// Only the old workers get this flag. They then remove attempts every second, and the new worker removes none.
pub const EAGER_RETENTION: &str = "--attempt-retention=1s";
/// After the leases have run out, the new worker has this long to take them. The manual promises 5 s.
const TAKEOVER: Duration = Duration::from_secs(15);

/// How long an old worker may still run retention after the migration. Version 1 fails at once, on a column that was
/// renamed. Version 2 is refused its next heartbeat, and begins no retention from 3.5 s after the last one.
fn retention_ends_within(version: i32) -> Duration {
    Duration::from_secs(if version == 1 { 0 } else { 5 })
}

/// The worker that runs each subscription, if one does.
async fn owners(api: &Api) -> anyhow::Result<Vec<Option<String>>> {
    let list = api.call(Method::GET, "/subscriptions", String::new()).await?;
    let items = list["items"].as_array().context("the list of subscriptions has no items")?;
    Ok(items.iter().map(|item| item["owner"].as_str().map(String::from)).collect())
}

/// Waits until every subscription runs and every worker has some, and returns the workers' ids.
pub async fn wait_for_owners(api: &Api) -> anyhow::Result<HashSet<String>> {
    let mut ids = HashSet::new();
    wait_until("the old workers to share the subscriptions", async || {
        let owners = Vec::from_iter(owners(api).await?.into_iter().flatten());
        ids = owners.iter().cloned().collect();
        Ok(owners.len() == SUBSCRIPTIONS && ids.len() == WORKERS)
    })
    .await?;
    Ok(ids)
}

async fn oldest_attempt(sql: &Client) -> anyhow::Result<Option<SystemTime>> {
    Ok(sql.query_one("SELECT min(at) FROM hookrail.attempts", &[]).await?.get(0))
}

/// Waits until the old workers are seen to remove an attempt. Otherwise, seeing no removal later would prove nothing.
pub async fn wait_for_retention(sql: &Client) -> anyhow::Result<()> {
    let mut first = None;
    wait_until("the old workers to remove an attempt", async || {
        let oldest = oldest_attempt(sql).await?;
        first = first.or(oldest);
        Ok(oldest != first)
    })
    .await
}

/// How many requests these workers have made, by their own metrics.
async fn requests(workers: &[Worker]) -> anyhow::Result<u64> {
    let (client, mut sum) = (awc::Client::builder().timeout(WAIT_LIMIT).finish(), 0);
    for worker in workers {
        let address = worker.metrics;
        let answer = client.get(format!("http://{address}/metrics")).send().await;
        let body = answer.map_err(|error| anyhow!("/metrics: {error}"))?.body().await?;
        sum += sum_metric(str::from_utf8(&body)?, "hookrail_attempts_total", &[]).unwrap_or_default() as u64;
    }
    ensure!(sum > 0, "the metrics of the old workers show no request at all");
    Ok(sum)
}

/// Leaves the old workers running from the migration until well after their leases end, and returns a description of
/// each thing that they should not have done. `api` is the new worker's.
pub async fn watch(
    workers: &[Worker],
    version: i32,
    ids: &HashSet<String>,
    api: &Api,
    sql: &Client,
) -> anyhow::Result<Vec<String>> {
    let mut oldest = None;
    let first_attempt = async {
        sleep(retention_ends_within(version)).await;
        wait_until("an attempt to be stored", async || {
            oldest = oldest_attempt(sql).await?;
            Ok(oldest.is_some())
        })
        .await
    };
    tokio::join!(first_attempt, sleep(LEASE)).0?;
    let sent = requests(workers).await?;
    sleep(TAKEOVER).await;

    let mut problems = Vec::new();
    for worker in workers {
        let status = worker.api.status(Method::POST, "/repositories/late/events", r#"{"action":"a"}"#.into()).await?;
        if status != StatusCode::SERVICE_UNAVAILABLE {
            problems.push(format!("an old worker answered a publish with {status}"));
        }
    }
    let late = requests(workers).await? - sent;
    if late > 0 {
        problems.push(format!("old workers made {late} requests after their leases' time"));
    }
    let owners = owners(api).await?;
    let not_taken = owners.iter().filter(|owner| owner.as_ref().is_none_or(|id| ids.contains(id))).count();
    if not_taken > 0 {
        problems.push(format!("{not_taken} subscriptions still belong to an old worker, or to none"));
    }
    // A request that began earlier may have been saved since, so only a later time shows a removal.
    if oldest_attempt(sql).await?.is_none_or(|now| Some(now) > oldest) {
        problems.push("old workers still ran retention".into());
    }
    Ok(problems)
}
