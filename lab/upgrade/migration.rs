//! Times a migration from outside.

use std::time::Duration;

use tokio_postgres::Client;

const POLL: Duration = Duration::from_millis(5);

pub async fn version(sql: &Client) -> anyhow::Result<i32> {
    Ok(sql.query_one("SELECT max(version) FROM hookrail.migrations", &[]).await?.get(0))
}

/// Runs `start`, and returns how long it took from the beginning of the first transaction that raised
/// the schema above `version` until the last one was seen to have committed. That includes their waits for locks.
pub async fn time(
    sql: &Client,
    version: i32,
    start: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Option<Duration>> {
    let query = "SELECT max(version), extract(epoch FROM clock_timestamp() - min(applied_at))::float8
                 FROM hookrail.migrations WHERE version > $1";
    let (mut start, mut has_started) = (std::pin::pin!(start), false);
    let (mut latest, mut time) = (None, None);
    while !has_started {
        if let Ok(started) = tokio::time::timeout(POLL, &mut start).await {
            started?;
            has_started = true;
        }
        let row = sql.query_one(query, &[&version]).await?;
        if row.get::<_, Option<i32>>(0) > latest {
            (latest, time) = (row.get(0), Some(Duration::try_from_secs_f64(row.get(1))?));
        }
    }
    Ok(time)
}
