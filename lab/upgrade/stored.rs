//! The events that the feeds hold before anything subscribes. They must come through the upgrade unchanged.

use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::common::api::Api;
use crate::traffic::history::REPOSITORIES;

/// The most that one request may publish.
const AT_ONCE: usize = 1000;

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub count: usize,
    checksum: i64,
}

/// Publishes events of about 300 bytes, of which every tenth has an idempotency key.
pub async fn fill(api: &Api, count: usize) -> anyhow::Result<()> {
    let padding = "x".repeat(280);
    for (first, request) in (0..count).step_by(AT_ONCE).zip(0..) {
        let events = Value::from_iter((first..count.min(first + AT_ONCE)).map(|number| {
            let key = (number % 10 == 0).then(|| format!("stored-{number}"));
            json!({"action": "stored", "data": {"stored": number, "pad": padding}, "idempotencyKey": key})
        }));
        api.publish(&format!("r{}", request % REPOSITORIES), events.to_string()).await?;
    }
    Ok(())
}

pub async fn summary(sql: &Client) -> anyhow::Result<Summary> {
    let query = "SELECT count(*), coalesce(sum(hashtext((repository, sequence, stamped_at, once, data)::text)), 0)
                 FROM hookrail.events WHERE action = 'stored'";
    let row = sql.query_one(query, &[]).await?;
    Ok(Summary { count: row.get::<_, i64>(0).try_into()?, checksum: row.get(1) })
}
