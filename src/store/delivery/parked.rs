//! Parked events, which a subscription moved past without a 2xx. They outlive retention, which moves their data to
//! `parked_data`.

use std::sync::LazyLock;

use diesel::dsl::{exists, max, not};
use diesel::prelude::*;
use diesel::sql_types::BigInt;

use crate::model::event::Event;
use crate::model::names::{Repository, Sequence};
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::feed::read::{Limit, PageQuery};
use crate::store::schema::{events, parked, parked_data};
use crate::store::types::SubscriptionKey;

pub async fn park(
    conn: &mut Conn,
    key: SubscriptionKey,
    repository: &Repository,
    sequences: &[Sequence],
) -> Result<()> {
    let copy = events::table
        .filter(events::repository.eq(repository).and(events::sequence.eq_any(sequences)))
        .filter(not(events::erased))
        .select((
            key.into_sql::<BigInt>(),
            events::sequence,
            events::stamped_at,
            events::action,
            events::artifact_id,
            events::detail,
            events::project,
            events::key,
        ));
    let columns = (
        parked::subscription,
        parked::sequence,
        parked::stamped_at,
        parked::action,
        parked::artifact_id,
        parked::detail,
        parked::project,
        parked::key,
    );
    let insert = diesel::insert_into(parked::table).values(copy).into_columns(columns);
    conn.execute(insert.on_conflict_do_nothing()).await.map(drop)
}

/// Drops the data that retention kept for events of this repository that are no longer parked.
pub(in crate::store) async fn drop_data(conn: &mut Conn, repository: &Repository) -> Result<()> {
    conn.execute(sql_file!("parked/drop_data.sql", repository)).await.map(drop)
}

pub(in crate::store) async fn drop_all_unneeded_data(conn: &mut Conn) -> Result<()> {
    for repository in conn.all(parked_data::table.select(parked_data::repository).distinct()).await? {
        drop_data(conn, &repository).await?;
    }
    Ok(())
}

/// Returns whether any of them was parked.
pub async fn remove(conn: &mut Conn, key: SubscriptionKey, sequences: &[Sequence]) -> Result<bool> {
    let rows = parked::table.filter(parked::subscription.eq(key).and(parked::sequence.eq_any(sequences)));
    Ok(conn.execute(diesel::delete(rows)).await? > 0)
}

pub async fn page(conn: &mut Conn, key: SubscriptionKey, after: Sequence, limit: Limit) -> Result<Vec<Event>> {
    static QUERY: LazyLock<PageQuery> =
        LazyLock::new(|| PageQuery::of("hookrail.parked_events WHERE subscription = $1"));
    QUERY.run(conn, &key, after, limit, &[]).await
}

pub async fn find(conn: &mut Conn, key: SubscriptionKey, sequence: Sequence) -> Result<Option<Event>> {
    let mut next = page(conn, key, sequence.previous(), Limit { events: 1, bytes: 1 }).await?;
    Ok(next.pop().filter(|event| event.sequence == sequence))
}

pub(in crate::store) async fn last(conn: &mut Conn, key: SubscriptionKey) -> Result<Option<Sequence>> {
    conn.one(parked::table.filter(parked::subscription.eq(key)).select(max(parked::sequence))).await
}

/// Returns those of `keys` that have parked the event `sequence`.
pub async fn holders(conn: &mut Conn, keys: &[SubscriptionKey], sequence: Sequence) -> Result<Vec<SubscriptionKey>> {
    let copies = parked::table.filter(parked::subscription.eq_any(keys).and(parked::sequence.eq(sequence)));
    conn.all(copies.select(parked::subscription)).await
}

pub async fn any_after(conn: &mut Conn, key: SubscriptionKey, after: Sequence) -> Result<bool> {
    let later = parked::table.filter(parked::subscription.eq(key).and(parked::sequence.gt(after)));
    conn.one(diesel::select(exists(later))).await
}
