//! Erases the content of events from the feed, from the parked copies and from the stored response bodies.
//! `schedule` drops it from the workers' memory.

use diesel::dsl::exists;
use diesel::prelude::*;
use diesel::sql_types::BigInt;

use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{EventKey, Repository, Sequence};
use crate::schedule::{ErasureCheck, ErasureFindings, OperatorChange};
use crate::store::cluster::manage::manage;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::delivery::control;
use crate::store::delivery::parked::drop_data;
use crate::store::error::Result;
use crate::store::rows::{KeyRow, SequenceRow};
use crate::store::schema::{erasures, events, meta, parked, progress, subscriptions, workers};
use crate::store::types::{SubscriptionKey, signed};

/// An erasure's transaction blocks the saves of the feed's subscriptions. So it is limited to about this many lookups
/// of attempts, one for each pair of event and subscription.
const LOOKUPS_IN_A_STEP: usize = 2000;
const MIN_EVENTS_IN_A_STEP: usize = 10;

/// What the workers must confirm before an erasure may return.
pub struct Unconfirmed {
    owners: Vec<OwnerAtErasure>,
    /// A subscription that was deleted has no row to confirm with, and its worker may not have noticed yet.
    last_deletion: i64,
}

/// A subscription's owner and write count at the time of an erasure. A later write proves that the owner has seen the
/// erasure.
#[derive(Queryable)]
struct OwnerAtErasure {
    key: SubscriptionKey,
    owner: Option<WorkerId>,
    writes: i64,
}

async fn subscriptions_to(conn: &mut Conn, repository: &Repository) -> Result<Vec<SubscriptionKey>> {
    conn.all(subscriptions::table.filter(subscriptions::repository.eq(repository)).select(subscriptions::key)).await
}

/// Invalidates the pages of events that workers have cached, and tells the owners of the subscriptions `keys` of the
/// erasure. Returns what [`is_confirmed`] needs. Must run in [`manage`].
///
/// The progress rows stay locked until the transaction ends, so no concurrent save can park a copy or store a response
/// body.
pub(in crate::store) async fn announce(
    conn: &mut Conn,
    repository: &Repository,
    keys: &[SubscriptionKey],
) -> Result<Unconfirmed> {
    control::announce(conn, keys, OperatorChange::Erased).await?;
    let rows = progress::table.filter(progress::subscription.eq_any(keys));
    let owners = conn.all(rows.select((progress::subscription, progress::owner, progress::writes))).await?;
    let counts = meta::table.find(true).select((meta::change_count, meta::last_deletion));
    let (change_count, last_deletion): (i64, i64) = conn.one(counts).await?;
    let erased_at = erasures::change_count.eq(change_count);
    let insert = diesel::insert_into(erasures::table).values((erasures::repository.eq(repository), erased_at));
    conn.execute(insert.on_conflict(erasures::repository).do_update().set(erased_at)).await?;
    Ok(Unconfirmed { owners, last_deletion })
}

/// Erases these events, wherever they still are. Returns what [`is_confirmed`] needs.
pub async fn erase(conn: &mut Conn, repository: &Repository, sequences: &[Sequence]) -> Result<Unconfirmed> {
    manage(conn, async |conn| {
        let keys = subscriptions_to(conn, repository).await?;
        let unconfirmed = announce(conn, repository, &keys).await?;
        conn.execute(sql_file!("erasure/events.sql", repository, sequences)).await?;
        conn.execute(sql_file!("erasure/resends.sql", repository, keys, sequences)).await?;
        let copies = parked::subscription.eq_any(&keys).and(parked::sequence.eq_any(sequences));
        conn.execute(diesel::delete(parked::table.filter(copies))).await?;
        drop_data(conn, repository).await?;
        conn.execute(sql_file!("erasure/responses.sql", keys, sequences)).await?;
        Ok(unconfirmed)
    })
    .await
}

/// Returns how many events to erase in one transaction from a feed with these subscriptions.
fn batch_size(keys: &[SubscriptionKey]) -> i64 {
    signed((LOOKUPS_IN_A_STEP / keys.len().max(1)).max(MIN_EVENTS_IN_A_STEP)).into()
}

/// Returns the next batch of notices to erase with the repository `about`, newest first, up to the sequence `through`.
pub async fn next_notices(conn: &mut Conn, about: &Repository, through: Sequence) -> Result<Vec<Sequence>> {
    let most = batch_size(&subscriptions_to(conn, &Repository::reserved()).await?);
    let found: Vec<SequenceRow> = conn.all(sql_file!("erasure/notices.sql", about, through, most)).await?;
    Ok(column(&found, |row| row.sequence))
}

/// Returns the next batch of a key's events to erase, up to the sequence `through`. The newest come first, so that
/// undelivered events are erased before delivered ones. Once the feed has none left, it returns the parked copies of
/// events that retention has removed.
pub async fn next_of_key(
    conn: &mut Conn,
    repository: &Repository,
    key: &EventKey,
    through: Sequence,
) -> Result<Vec<Sequence>> {
    let keys = subscriptions_to(conn, repository).await?;
    let most = batch_size(&keys);
    let in_feed = events::table
        .filter(events::repository.eq(repository).and(events::key.eq(key)).and(events::sequence.le(through)));
    let found = conn.all(in_feed.order(events::sequence.desc()).limit(most).select(events::sequence)).await?;
    if !found.is_empty() {
        return Ok(found);
    }
    let copies = parked::subscription.eq_any(&keys).and(parked::key.eq(key)).and(parked::sequence.le(through));
    let copies = parked::table.filter(copies).select(parked::sequence).distinct();
    conn.all(copies.order(parked::sequence.desc()).limit(most)).await
}

/// Returns whether every worker has seen the erasure or has lost its lease.
pub async fn is_confirmed(conn: &mut Conn, Unconfirmed { owners, last_deletion }: &Unconfirmed) -> Result<bool> {
    if conn.one(diesel::select(exists(workers::table.filter(workers::deletions_seen.lt(last_deletion))))).await? {
        return Ok(false);
    }
    let keys = column(owners, |it| it.key);
    let workers = column(owners, |it| it.owner);
    let writes = column(owners, |it| it.writes);
    let unconfirmed: Vec<KeyRow> = conn.all(sql_file!("erasure/unconfirmed.sql", keys, workers, writes)).await?;
    Ok(unconfirmed.is_empty())
}

#[derive(QueryableByName)]
struct CountRow {
    #[diesel(sql_type = BigInt)]
    count: i64,
}

/// Tells an owner which of the events that it holds are erased, and how many events its lanes have left.
pub async fn check(
    conn: &mut Conn,
    key: SubscriptionKey,
    repository: &Repository,
    ErasureCheck { held, unread_ranges }: &ErasureCheck,
) -> Result<ErasureFindings> {
    let erased: Vec<SequenceRow> = conn.all(sql_file!("erasure/check.sql", repository, held, key)).await?;
    let keys = column(unread_ranges, |it| it.lane.key.as_ref());
    let are_single = column(unread_ranges, |it| it.lane.event.is_some());
    let after = column(unread_ranges, |it| it.after);
    let through = column(unread_ranges, |it| it.through);
    let left: Vec<CountRow> =
        conn.all(sql_file!("erasure/recount.sql", repository, keys, are_single, after, through)).await?;
    Ok(ErasureFindings { erased: column(&erased, |row| row.sequence), left: column(&left, |row| row.count) })
}
