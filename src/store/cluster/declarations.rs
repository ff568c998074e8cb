//! Records which worker's subscription file declares which subscription.
//!
//! A subscription that no file declares is detached but keeps its row, so that a mistake in a file can be undone. Every
//! write here must run in [`super::manage`].

use std::collections::HashMap;
use std::sync::Arc;

use diesel::dsl::{IntervalDsl, exists, not};
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool};
use sha2::{Digest, Sha256};

use super::changes;
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::subscription::{Manager, Subscription};
use crate::store::access::key_check;
use crate::store::access::seal::Sealer;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::delivery::definition::{json, seal_endpoint};
use crate::store::delivery::{control, progress, subscriptions};
use crate::store::error::Result;
use crate::store::rows::{KeyRow, RepositoryRow};
use crate::store::schema::{self, ago, declarations, detachments, states};
use crate::store::types::SubscriptionKey;

/// Entries per statement. The actors' thread encrypts that many endpoints without yielding.
const ENTRIES_AT_ONCE: usize = 500;

/// Returns the repositories of the entries that are not in the database yet.
pub async fn newly_followed(conn: &mut Conn, entries: &[Arc<Subscription>]) -> Result<Vec<Repository>> {
    let ids = column(entries, |entry| &entry.id);
    let repositories = column(entries, |entry| &entry.repository);
    let rows: Vec<RepositoryRow> = conn.all(sql_file!("declarations/newly_followed.sql", ids, repositories)).await?;
    Ok(rows.into_iter().map(|row| row.repository).collect())
}

/// Hashes the fields whose edit ends the wait for a retry. The hash is short on purpose, so that it does not help
/// anyone to guess a header or a URL.
fn fingerprint(entry: &Subscription) -> i32 {
    let digest = Sha256::digest(json(&entry.retry_conditions()));
    i32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
}

#[derive(QueryableByName)]
#[diesel(table_name = schema::subscriptions)]
struct DeclaredRow {
    key: SubscriptionKey,
    id: SubscriptionId,
    #[diesel(sql_type = Bool)]
    edited: bool,
    #[diesel(sql_type = Bool)]
    is_written: bool,
}

/// Replaces the set of subscriptions that a worker declares. New ones start at their feed's head, or at `start_by` if
/// that is earlier.
pub async fn declare(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    worker: WorkerId,
    entries: &[Arc<Subscription>],
    start_by: Option<Sequence>,
) -> Result<HashMap<SubscriptionKey, Arc<Subscription>>> {
    let key = match sealer {
        Some(sealer) => Some(key_check::key_for_writing(conn, sealer).await?),
        None => None,
    };
    let mut rows = Vec::<DeclaredRow>::new();
    for entries in entries.chunks(ENTRIES_AT_ONCE) {
        let written: Vec<DeclaredRow> = conn
            .all(sql_file!(
                "declarations/write.sql",
                column(entries, |entry| &entry.id),
                column(entries, |entry| &entry.repository),
                column(entries, |entry| json(&entry.rules)),
                column(entries, |entry| key.map(|key| seal_endpoint(key, entry))),
                column(entries, |entry| fingerprint(entry)),
                start_by,
            ))
            .await?;
        rows.extend(written);
    }
    control::retry_now(conn, &column(rows.iter().filter(|row| row.edited), |row| row.key)).await?;

    let by_id: HashMap<_, _> = entries.iter().map(|entry| (&entry.id, entry)).collect();
    let declared: HashMap<_, _> =
        rows.iter().filter_map(|row| Some((row.key, Arc::clone(by_id.get(&row.id)?)))).collect();
    let added_or_withdrawn: Vec<KeyRow> =
        conn.all(sql_file!("declarations/replace.sql", worker, column(declared.keys(), |key| key))).await?;
    let mut changed = column(rows.iter().filter(|row| row.is_written), |row| row.key);
    changed.extend(added_or_withdrawn.iter().map(|row| row.subscription));
    changes::note(conn, &changed).await?;
    Ok(declared)
}

/// A subscription that was detached or deleted.
#[derive(Queryable, QueryableByName)]
#[diesel(table_name = schema::subscriptions)]
pub struct DroppedSubscription {
    key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    #[diesel(sql_type = BigInt)]
    pub cursor: Sequence,
}

const DROPPED: (states::key, states::id, states::repository, states::cursor) =
    (states::key, states::id, states::repository, states::cursor);

/// Detaches those of `keys` that no worker declares.
///
/// A missing file, as on a volume that is not mounted, does not count as an empty one: the week until deletion starts
/// only when a worker that has a file detaches the subscription.
pub async fn detach(
    conn: &mut Conn,
    keys: &[SubscriptionKey],
    file_is_missing: bool,
) -> Result<Vec<DroppedSubscription>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    changes::note(conn, keys).await?;
    conn.all(sql_file!("declarations/detach.sql", keys, file_is_missing)).await
}

/// Returns whether any file subscription is declared by no worker and is not yet detached, or was detached only because
/// a file is missing.
pub async fn any_await_a_file(conn: &mut Conn) -> Result<bool> {
    let undeclared = states::detached_at.is_null().and(states::declared_by.eq(Vec::<WorkerId>::new()));
    conn.one(diesel::select(exists(states::view.filter(undeclared.or(states::awaits_file))))).await
}

async fn forget(conn: &mut Conn, found: Vec<DroppedSubscription>) -> Result<Vec<DroppedSubscription>> {
    subscriptions::delete(conn, &column(&found, |subscription| subscription.key)).await?;
    Ok(found)
}

/// Deletes a file subscription at the request of `hookrail configure`, unless another worker still declares it. Each
/// `mark` is acted on only once, since the id may have been used again.
pub async fn forget_marked(
    conn: &mut Conn,
    worker: WorkerId,
    mark: &str,
    id: &SubscriptionId,
) -> Result<Vec<DroppedSubscription>> {
    let note = diesel::insert_into(detachments::table).values(detachments::mark.eq(mark)).on_conflict_do_nothing();
    if conn.execute(note).await? == 0 {
        return Ok(Vec::new());
    }
    // The transaction goes on to change other file subscriptions, which may come before this one in the order of locks.
    let of_files = schema::subscriptions::table.filter(schema::subscriptions::manager.eq(Manager::File));
    let keys = conn.all(of_files.select(schema::subscriptions::key)).await?;
    progress::lock_all(conn, &keys).await?;
    let others = declarations::subscription.eq(states::key).and(declarations::worker.ne(worker));
    let query = states::view
        .filter(states::id.eq(id).and(states::manager.eq(Manager::File)))
        .filter(not(exists(declarations::table.filter(others))));
    let found = conn.all(query.select(DROPPED)).await?;
    forget(conn, found).await
}

/// Returns up to 1000 subscriptions that have been detached for a week.
pub async fn expired(conn: &mut Conn) -> Result<Vec<DroppedSubscription>> {
    let query = states::view.filter(states::detached_at.lt(ago(7.days()).nullable()).and(not(states::awaits_file)));
    conn.all(query.select(DROPPED).limit(1000)).await
}

pub async fn forget_expired(conn: &mut Conn) -> Result<Vec<DroppedSubscription>> {
    let found = expired(conn).await?;
    forget(conn, found).await
}
