//! Which subscriptions each change touched, so that a worker reads only those. Whatever alters an [`Entry`] within
//! [`super::manage`] notes that here.

use std::collections::HashMap;

use diesel::prelude::*;

use super::conn::Conn;
use super::error::Result;
use super::schema::{changes, meta, states};
use super::statement::sql_file;
use super::types::SubscriptionKey;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::sharing::WorkerId;
use crate::model::time::Timestamp;

/// The actors' thread decodes a statement's rows in one go.
const PAGE: usize = 2000;

pub(super) async fn note(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    if keys.is_empty() { Ok(()) } else { conn.execute(sql_file!("changes_note", keys)).await.map(drop) }
}

/// A subscription, as far as sharing goes.
#[derive(Queryable, Selectable)]
#[diesel(table_name = states)]
pub struct Entry {
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub owner: Option<WorkerId>,
    /// Differs after any change that its owner must read.
    pub stamp: i64,
    /// None for one that the API made.
    pub declared_by: Option<Vec<WorkerId>>,
    pub detached_at: Option<Timestamp>,
    /// It was detached by a worker whose file is missing.
    pub awaits_file: bool,
}

pub struct Changes {
    /// No change up to this count is missing.
    pub through: i64,
    /// These are all the subscriptions that exist.
    pub is_whole: bool,
    /// `None` is one that was deleted.
    pub entries: Vec<(SubscriptionKey, Option<Entry>)>,
}

/// The subscriptions that have changed since the count `known`, or else all of them.
pub async fn since(conn: &mut Conn, known: Option<i64>) -> Result<Changes> {
    let through = conn.one(meta::table.find(true).select(meta::change_count)).await?;
    if let Some(known) = known.filter(|known| *known <= through) {
        let later = changes::table.filter(changes::change_count.between(known + 1, through));
        let mut keys: Vec<SubscriptionKey> = conn.all(later.select(changes::subscription)).await?;
        // Read second, so that what retention took meanwhile is not a silent gap.
        if conn.one::<i64>(meta::table.find(true).select(meta::forgotten_changes)).await? <= known {
            keys.sort_unstable();
            keys.dedup();
            return Ok(Changes { through, is_whole: false, entries: read(conn, &keys).await? });
        }
    }
    Ok(Changes { through, is_whole: true, entries: read_all(conn).await? })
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

/// Forgets the changes from before the last call. A worker that has yet to read them reads all subscriptions instead.
pub(super) async fn forget_old(conn: &mut Conn) -> Result<()> {
    let unforgotten = meta::table.find(true).filter(meta::forgotten_changes.lt(meta::change_count));
    let step = (meta::forgotten_changes.eq(meta::old_changes), meta::old_changes.eq(meta::change_count));
    if let Some(through) =
        conn.optional::<i64>(diesel::update(unforgotten).set(step).returning(meta::forgotten_changes)).await?
    {
        conn.execute(diesel::delete(changes::table.filter(changes::change_count.le(through)))).await?;
    }
    Ok(())
}
