//! A log of which subscriptions each change touched, so that workers read only those again.
//!
//! Code that alters any field of an [`Entry`] must run in [`super::manage`] and call [`note`].

use std::collections::HashMap;

use diesel::prelude::*;

use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::{changes, meta, states};
use crate::store::types::SubscriptionKey;

/// Rows per statement. The actors' thread decodes all rows of a statement without yielding, so this bounds the stall.
const PAGE: usize = 2000;

pub(in crate::store) async fn note(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    if !keys.is_empty() {
        conn.execute(sql_file!("changes/note.sql", keys)).await?;
    }
    Ok(())
}

/// The fields of a subscription that workers need to decide who runs it.
#[derive(Queryable, Selectable)]
#[diesel(table_name = states)]
pub struct Entry {
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub owner: Option<WorkerId>,
    /// Changes whenever the owner must read the subscription again.
    pub row_version: i64,
    /// The workers whose file declares it. `None` for a subscription that was created through the API.
    pub declared_by: Option<Vec<WorkerId>>,
    pub detached_at: Option<Timestamp>,
    /// Whether it was detached by a worker whose subscription file is missing.
    pub awaits_file: bool,
}

pub struct SubscriptionChanges {
    /// Every change up to this change count is included.
    pub through: i64,
    /// Whether `entries` lists every subscription, and not only the changed ones.
    pub is_whole: bool,
    /// The entry is `None` for a deleted subscription.
    pub entries: Vec<(SubscriptionKey, Option<Entry>)>,
}

/// Returns the subscriptions that changed after the change count `known`. Returns all subscriptions if `known` is
/// `None` or the log does not cover it.
pub async fn since(conn: &mut Conn, known: Option<i64>) -> Result<SubscriptionChanges> {
    let through = conn.one(meta::table.find(true).select(meta::change_count)).await?;
    if let Some(known) = known.filter(|known| *known <= through) {
        let later = changes::table.filter(changes::change_count.between(known + 1, through));
        let mut keys: Vec<SubscriptionKey> = conn.all(later.select(changes::subscription)).await?;
        // This is checked after the log was read, so that rows which retention deleted meanwhile are not missed
        // silently.
        if conn.one::<i64>(meta::table.find(true).select(meta::forgotten_changes)).await? <= known {
            keys.sort_unstable();
            keys.dedup();
            return Ok(SubscriptionChanges { through, is_whole: false, entries: read(conn, &keys).await? });
        }
    }
    Ok(SubscriptionChanges { through, is_whole: true, entries: read_all(conn).await? })
}

async fn read(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<Vec<(SubscriptionKey, Option<Entry>)>> {
    let mut entries = Vec::with_capacity(keys.len());
    for page in keys.chunks(PAGE) {
        let found: Vec<Entry> =
            conn.all(states::view.filter(states::key.eq_any(page)).select(Entry::as_select())).await?;
        let mut found = HashMap::<_, _>::from_iter(found.into_iter().map(|entry| (entry.key, entry)));
        entries.extend(page.iter().map(|key| (*key, found.remove(key))));
    }
    Ok(entries)
}

async fn read_all(conn: &mut Conn) -> Result<Vec<(SubscriptionKey, Option<Entry>)>> {
    let mut entries = Vec::new();
    loop {
        let after = entries.last().map_or(SubscriptionKey::BEFORE_ALL, |(key, _)| *key);
        let next = states::view.filter(states::key.gt(after)).order(states::key).limit(PAGE as i64);
        let page: Vec<Entry> = conn.all(next.select(Entry::as_select())).await?;
        let is_last = page.len() < PAGE;
        entries.extend(page.into_iter().map(|entry| (entry.key, Some(entry))));
        if is_last {
            return Ok(entries);
        }
    }
}

/// Deletes the changes that were logged before the previous call. A worker that has not read them yet reads all
/// subscriptions instead.
pub(in crate::store) async fn forget_old(conn: &mut Conn) -> Result<()> {
    let unforgotten = meta::table.find(true).filter(meta::forgotten_changes.lt(meta::change_count));
    let step = (meta::forgotten_changes.eq(meta::old_changes), meta::old_changes.eq(meta::change_count));
    let update = diesel::update(unforgotten).set(step).returning(meta::forgotten_changes);
    if let Some(through) = conn.optional::<i64>(update).await? {
        conn.execute(diesel::delete(changes::table.filter(changes::change_count.le(through)))).await?;
    }
    Ok(())
}
