//! Which worker's file declares which subscription. One that no file declares keeps its row, so a
//! slip in a file can be undone. Every change here runs within [`super::manage`].

use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::seal::Sealer;
use super::statement::{Row, column};
use super::subscriptions::{self, json, seal_endpoint};
use super::{Conn, Key, Result, progress};
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::sharing::WorkerId;
use crate::model::subscription::Subscription;

/// The repositories of those that have no row yet.
pub async fn newly_followed(conn: &mut Conn, entries: &[Arc<Subscription>]) -> Result<Vec<Repository>> {
    let sql = "SELECT DISTINCT repository FROM (SELECT unnest($1), unnest($2)) given (id, repository)
               WHERE (SELECT key FROM hookrail.subscriptions s WHERE s.id = given.id AND s.repository = given.repository) IS NULL";
    let (ids, repositories) = (column(entries, |entry| &entry.id), column(entries, |entry| &entry.repository));
    conn.all(sql, &[&ids, &repositories], |row| row.get("repository")).await
}

/// Short on purpose: it must not help anyone to guess a header or a URL.
fn fingerprint(entry: &Subscription) -> i32 {
    let digest = Sha256::digest(json(&(&entry.rules, &entry.endpoint)));
    i32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// Makes these the subscriptions that a worker declares. New ones start at their feed's head.
pub async fn declare(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    worker: WorkerId,
    entries: &[Arc<Subscription>],
) -> Result<HashMap<Key, Arc<Subscription>>> {
    let sql = "
        WITH given AS MATERIALIZED (
            SELECT g.*, s.key, s.detached_at IS NOT NULL OR (s.endpoint IS NULL AND g.endpoint IS NOT NULL) AS outdated,
                   s.fingerprint <> g.fingerprint AS edited
            FROM unnest($1, $2, $3, $4, $5) WITH ORDINALITY g (id, repository, rules, endpoint, fingerprint, n)
            LEFT JOIN LATERAL (SELECT * FROM hookrail.subscriptions s WHERE s.id = g.id AND s.repository = g.repository LIMIT 1) s ON true
        ), written AS (
            INSERT INTO hookrail.subscriptions (id, repository, maker, rules, endpoint, fingerprint)
            SELECT id, repository, 'file', rules, endpoint, fingerprint FROM given WHERE key IS NULL OR outdated OR edited
            ON CONFLICT (id, repository) DO UPDATE
            SET rules = excluded.rules, endpoint = excluded.endpoint, fingerprint = excluded.fingerprint, detached_at = NULL
            RETURNING key, id, repository
        ), begun AS (
            INSERT INTO hookrail.progress (subscription, cursor)
            SELECT key, coalesce((SELECT head FROM hookrail.feed(repository)), 0) FROM written
            WHERE (SELECT true FROM hookrail.progress_of(key)) IS NULL
        )
        SELECT key, id, edited FROM given WHERE key IS NOT NULL UNION ALL SELECT key, id, false FROM written";
    let rows: Vec<(Key, SubscriptionId, bool)> = conn
        .all(
            sql,
            &[
                &column(entries, |entry| &entry.id),
                &column(entries, |entry| &entry.repository),
                &column(entries, |entry| json(&entry.rules)),
                &column(entries, |entry| sealer.map(|sealer| seal_endpoint(sealer, entry))),
                &column(entries, |entry| fingerprint(entry)),
            ],
            |row| Ok((row.get("key")?, row.get("id")?, row.get("edited")?)),
        )
        .await?;
    progress::end_waits(conn, &column(rows.iter().filter(|(.., edited)| *edited), |(key, ..)| *key)).await?;

    let by_id: HashMap<_, _> = entries.iter().map(|entry| (&entry.id, entry)).collect();
    let declared: HashMap<_, _> =
        rows.iter().filter_map(|(key, id, _)| Some((*key, Arc::clone(by_id.get(id)?)))).collect();
    let sql = "WITH withdrawn AS (DELETE FROM hookrail.declarations WHERE worker = $1 AND subscription NOT IN (SELECT unnest($2)))
               INSERT INTO hookrail.declarations SELECT unnest($2), $1 ON CONFLICT DO NOTHING";
    conn.run(sql, &[&worker, &column(declared.keys(), |key| key)]).await?;
    Ok(declared)
}

/// A subscription that was detached or forgotten.
pub struct Dropped {
    key: Key,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub cursor: Sequence,
}

fn dropped(row: &Row) -> Result<Dropped> {
    Ok(Dropped {
        key: row.get("key")?,
        id: row.get("id")?,
        repository: row.get("repository")?,
        cursor: row.get("cursor")?,
    })
}

/// Detaches those of these that no worker declares.
pub async fn detach(conn: &mut Conn, keys: &[Key]) -> Result<Vec<Dropped>> {
    let sql = "UPDATE hookrail.subscriptions s SET detached_at = clock_timestamp()
               WHERE key = ANY ($1) AND detached_at IS NULL
                 AND (SELECT true FROM hookrail.declarations WHERE subscription = s.key LIMIT 1) IS NULL
               RETURNING key, id, repository, (SELECT cursor FROM hookrail.progress_of(s.key))";
    conn.all(sql, &[&keys], dropped).await
}

async fn forget(conn: &mut Conn, found: Vec<Dropped>) -> Result<Vec<Dropped>> {
    subscriptions::delete(conn, &column(&found, |subscription| subscription.key)).await?;
    Ok(found)
}

/// Forgets a file's subscription as `configure` asked, unless another worker still declares it.
/// A mark is acted on once, since the id may be in use again.
pub async fn forget_marked(conn: &mut Conn, worker: WorkerId, mark: &str, id: &SubscriptionId) -> Result<Vec<Dropped>> {
    let sql = "
        WITH new AS (INSERT INTO hookrail.detachments VALUES ($1) ON CONFLICT DO NOTHING RETURNING true)
        SELECT key, id, repository, cursor FROM new, hookrail.subscriptions s, hookrail.progress_of(s.key)
        WHERE id = $2 AND maker = 'file'
          AND NOT EXISTS (SELECT FROM hookrail.declarations WHERE subscription = s.key AND worker <> $3)";
    let found = conn.all(sql, &[&mark, id, &worker], dropped).await?;
    forget(conn, found).await
}

/// Those that have been detached for a week.
pub async fn expired(conn: &mut Conn) -> Result<Vec<Dropped>> {
    let sql = "SELECT key, id, repository, cursor FROM hookrail.subscriptions s, hookrail.progress_of(s.key)
               WHERE detached_at < now() - interval '7 days' LIMIT 1000";
    conn.all(sql, &[], dropped).await
}

pub async fn forget_expired(conn: &mut Conn) -> Result<Vec<Dropped>> {
    let found = expired(conn).await?;
    forget(conn, found).await
}
