//! The steps of `hookrail rekey`, which seals every stored value again with a new key while workers run.
//!
//! 1. [`Rekey::begin`] makes the new key the one in use, once every worker has it.
//! 2. Each worker reports in a heartbeat that it seals with the new key, and the saves from before that end.
//! 3. [`Rekey::next_batch`] rewrites the values that are under the old key. No new ones can appear.
//! 4. [`Rekey::finish`] records that the old key is no longer needed.
//!
//! Between the first step and the last no worker starts without both keys, so any step may be cut off and the whole
//! run again.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Binary, Nullable, Text};

use super::key_check;
use super::seal::{Sealer, SecretKey};
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::delivery;
use crate::store::error::{Result, StoreError};
use crate::store::schema::{attempts, meta, subscriptions, workers};
use crate::store::types::SubscriptionKey;

/// Changes to subscriptions wait while a batch is written, so it is small.
const BATCH_ROWS: i64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum RekeyError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("another `hookrail rekey` has taken over, or the database has failed over")]
    Superseded,
}

/// A worker that has a secret key, as its last heartbeat described it.
#[derive(Queryable)]
pub struct KeyHolder {
    pub id: WorkerId,
    pub heartbeat_at: Timestamp,
    key_ids: Vec<i64>,
}

async fn key_holders(conn: &mut Conn) -> Result<Vec<KeyHolder>> {
    let columns = (workers::id, workers::heartbeat_at, workers::key_ids);
    conn.all(workers::table.filter(workers::has_key).select(columns).order(workers::id)).await
}

/// Returns the virtual ids of the transactions that are writing attempts.
pub async fn saves_in_progress(conn: &mut Conn) -> Result<Vec<String>> {
    #[derive(QueryableByName)]
    struct Row {
        #[diesel(sql_type = Text)]
        id: String,
    }
    Ok(conn.all(sql_file!("rekey/saves_in_progress.sql")).await?.into_iter().map(|row: Row| row.id).collect())
}

pub async fn rows_to_read(conn: &mut Conn) -> Result<u64> {
    let subscriptions: i64 = conn.one(subscriptions::table.count()).await?;
    let attempts: i64 = conn.one(attempts::table.count()).await?;
    Ok((subscriptions + attempts).unsigned_abs())
}

#[derive(Clone, Copy, Default)]
pub struct RekeyCounts {
    pub rows_read: u64,
    pub subscriptions: u64,
    pub responses: u64,
    /// The values that neither key opens. They are left as they are.
    pub unreadable: u64,
}

/// The primary key of the last row that has been processed.
#[derive(Clone, Copy)]
enum LastRow {
    Subscriptions(SubscriptionKey),
    Attempts(SubscriptionKey, Timestamp, i64),
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = subscriptions)]
struct EndpointRow {
    key: SubscriptionKey,
    id: SubscriptionId,
    repository: Repository,
    endpoint: Option<Vec<u8>>,
}

#[derive(QueryableByName)]
#[diesel(table_name = attempts)]
struct ResponseRow {
    subscription: SubscriptionKey,
    at: Timestamp,
    #[diesel(sql_type = BigInt)]
    write: i64,
    #[diesel(sql_type = Nullable<Binary>)]
    response: Option<Vec<u8>>,
}

pub struct Rekey<'a> {
    sealer: &'a Sealer,
    /// The key check that this run wrote last. See [`Self::commit`].
    last_check: Vec<u8>,
    position: LastRow,
    pub counts: RekeyCounts,
}

impl<'a> Rekey<'a> {
    /// Makes the new key the one in use. If any worker that has a key lacks one of the two, it changes nothing and
    /// returns those workers.
    pub async fn begin(conn: &mut Conn, sealer: &'a Sealer) -> Result<Result<Self, Vec<KeyHolder>>, RekeyError> {
        crate::store::manage(conn, async |conn| {
            key_check::key_for_writing(conn, sealer).await?;
            let mut lacking = key_holders(conn).await?;
            lacking.retain(|worker| !sealer.keys().all(|key| worker.key_ids.contains(&key.id)));
            if !lacking.is_empty() {
                return Ok(Err(lacking));
            }
            let last_check = key_check::make(&sealer.new);
            let old = sealer.old.as_ref().map(key_check::make);
            let checks = (meta::key_check.eq(&last_check), meta::old_key_check.eq(old));
            conn.execute(diesel::update(meta::table.find(true)).set(checks)).await?;
            let position = LastRow::Subscriptions(SubscriptionKey::BEFORE_ALL);
            Ok(Ok(Self { sealer, last_check, position, counts: RekeyCounts::default() }))
        })
        .await
    }

    pub async fn workers_on_old_key(&self, conn: &mut Conn) -> Result<Vec<KeyHolder>> {
        let mut workers = key_holders(conn).await?;
        workers.retain(|worker| worker.key_ids.first() != Some(&self.sealer.new.id));
        Ok(workers)
    }

    /// Rewrites the next batch of rows. If one of them is locked or has changed meanwhile, the next call reads the
    /// batch again, because waiting for row locks could deadlock with a worker.
    pub async fn next_batch(&mut self, conn: &mut Conn) -> Result<BatchOutcome, RekeyError> {
        match self.position {
            LastRow::Subscriptions(after) => self.rewrite_endpoints(conn, after).await,
            LastRow::Attempts(key, at, write) => self.rewrite_responses(conn, key, at, write).await,
        }
    }

    async fn rewrite_endpoints(&mut self, conn: &mut Conn, after: SubscriptionKey) -> Result<BatchOutcome, RekeyError> {
        let next =
            subscriptions::table.filter(subscriptions::key.gt(after)).order(subscriptions::key).limit(BATCH_ROWS);
        let rows: Vec<EndpointRow> = conn.all(next.select(EndpointRow::as_select())).await?;
        let Some(last) = rows.last() else {
            self.position = LastRow::Attempts(SubscriptionKey::BEFORE_ALL, Timestamp(Default::default()), 0);
            return Ok(BatchOutcome::Written);
        };
        let batch = self
            .reseal(&rows, |row| (delivery::definition::context(&row.id, &row.repository), row.endpoint.as_deref()));
        let Batch { rows: changed, before, after, .. } = &batch;
        let keys = column(changed, |row| row.key);
        let write = async |conn: &mut Conn| conn.execute(sql_file!("rekey/endpoints.sql", keys, before, after)).await;
        let written = if changed.is_empty() { 0 } else { self.commit(conn, write).await? };
        self.counts.subscriptions += written as u64;
        Ok(self.advance(LastRow::Subscriptions(last.key), &batch, written))
    }

    async fn rewrite_responses(
        &mut self,
        conn: &mut Conn,
        key: SubscriptionKey,
        at: Timestamp,
        write: i64,
    ) -> Result<BatchOutcome, RekeyError> {
        let rows: Vec<ResponseRow> =
            conn.all(sql_file!("rekey/next_responses.sql", key, at, write, BATCH_ROWS)).await?;
        let Some(last) = rows.last() else { return Ok(BatchOutcome::NoneLeft) };
        let batch = self.reseal(&rows, |row| (delivery::attempts::context(row.subscription), row.response.as_deref()));
        let Batch { rows: changed, before, after, .. } = &batch;
        let keys = column(changed, |row| row.subscription);
        let times = column(changed, |row| row.at);
        let writes = column(changed, |row| row.write);
        let write = async |conn: &mut Conn| {
            conn.execute(sql_file!("rekey/responses.sql", keys, times, writes, before, after)).await
        };
        let written = if changed.is_empty() { 0 } else { self.commit(conn, write).await? };
        self.counts.responses += written as u64;
        match self.advance(LastRow::Attempts(last.subscription, last.at, last.write), &batch, written) {
            // A short batch is the end. Busy workers keep adding rows, but those are sealed with the new key already.
            BatchOutcome::Written if rows.len() < BATCH_ROWS as usize => Ok(BatchOutcome::NoneLeft),
            outcome => Ok(outcome),
        }
    }

    /// `value_of` gives a row's context and its sealed value.
    fn reseal<'r, R>(&self, rows: &'r [R], value_of: impl Fn(&'r R) -> (String, Option<&'r [u8]>)) -> Batch<'r, R> {
        let mut batch =
            Batch { rows_read: rows.len(), unreadable: 0, rows: Vec::new(), before: Vec::new(), after: Vec::new() };
        for row in rows {
            let (context, Some(sealed)) = value_of(row) else { continue };
            let open = |key: &SecretKey| key.open(&context, sealed);
            if let Some(plain) = self.sealer.old.as_ref().and_then(open) {
                batch.rows.push(row);
                batch.before.push(sealed);
                batch.after.push(self.sealer.new.seal(&context, &plain));
            } else if open(&self.sealer.new).is_none() {
                batch.unreadable += 1;
            }
        }
        batch
    }

    fn advance<R>(&mut self, to: LastRow, batch: &Batch<R>, written: usize) -> BatchOutcome {
        if written < batch.rows.len() {
            return BatchOutcome::Contended;
        }
        self.position = to;
        self.counts.rows_read += batch.rows_read as u64;
        self.counts.unreadable += batch.unreadable;
        BatchOutcome::Written
    }

    pub async fn finish(mut self, conn: &mut Conn) -> Result<RekeyCounts, RekeyError> {
        let forget_old = diesel::update(meta::table.find(true)).set(meta::old_key_check.eq(None::<Vec<u8>>));
        self.commit(conn, async |conn| conn.execute(forget_old).await).await?;
        Ok(self.counts)
    }

    /// Runs `write` in a transaction that also replaces the key check, which has a new nonce each time. If the check
    /// is not the one that this run wrote last, another run has begun or a failover has lost a batch, and going on
    /// could leave values under the old key.
    async fn commit<T>(
        &mut self,
        conn: &mut Conn,
        write: impl AsyncFnOnce(&mut Conn) -> Result<T>,
    ) -> Result<T, RekeyError> {
        let check = key_check::make(&self.sealer.new);
        let still_ours = meta::table.find(true).filter(meta::key_check.eq(&self.last_check));
        let replace = diesel::update(still_ours).set(meta::key_check.eq(&check));
        let result = conn
            .transaction(async |conn| match conn.execute(replace).await? {
                0 => Err(RekeyError::Superseded),
                _ => Ok(write(conn).await?),
            })
            .await?;
        self.last_check = check;
        Ok(result)
    }
}

pub enum BatchOutcome {
    Written,
    /// Another transaction holds or has changed one of the rows.
    Contended,
    NoneLeft,
}

/// The rows of a batch that are under the old key, with their values before and after.
struct Batch<'r, R> {
    rows_read: usize,
    unreadable: u64,
    rows: Vec<&'r R>,
    before: Vec<&'r [u8]>,
    after: Vec<Vec<u8>>,
}
