//! Removes old rows, each statement a bounded step, so that deliveries go on beside it.

use diesel::dsl::{IntervalDsl, min};
use diesel::prelude::*;
use diesel::sql_types::BigInt;

use super::conn::Conn;
use super::error::Result;
use super::feed;
use super::rows::{KeyRow, SequenceRow};
use super::schema::{ago, attempts, commands, events, feeds, meta, sign_ins, statement_timestamp, states, trims};
use super::statement::sql_file;
use super::types::SubscriptionKey;
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;

/// Successes of each subscription. Failures go by age alone, unless a tenant could pile them up.
const KEPT: i64 = 10_000;

/// The attempts of one subscription that are to go whatever their age.
#[derive(QueryableByName)]
struct Surplus {
    #[diesel(sql_type = BigInt)]
    key: SubscriptionKey,
    /// The successes up to this one.
    #[diesel(sql_type = BigInt)]
    successes: i64,
    /// The failures up to this write.
    #[diesel(sql_type = BigInt)]
    failures: i64,
}

/// Removes the attempts that are too old or too many, and those of deleted subscriptions.
pub async fn trim_attempts(conn: &mut Conn, older_than: Timestamp) -> Result<()> {
    for surplus in conn.all(sql_file!("retention_surplus", older_than, KEPT)).await? {
        remove_attempts(conn, surplus, older_than).await?;
    }
    for KeyRow { subscription } in conn.all(sql_file!("retention_orphans")).await? {
        erase_attempts(conn, subscription).await?;
    }
    Ok(())
}

pub async fn erase_attempts(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    remove_attempts(conn, Surplus { key, successes: 0, failures: 0 }, Timestamp::FAR_FUTURE).await
}

async fn remove_attempts(conn: &mut Conn, surplus: Surplus, older_than: Timestamp) -> Result<()> {
    #[derive(QueryableByName)]
    #[diesel(table_name = attempts)]
    struct LastSeen {
        write: i64,
    }
    let (Surplus { key, successes, failures }, mut after) = (surplus, 0i64);
    loop {
        let last =
            conn.optional(sql_file!("retention_trim_attempts", key, after, older_than, successes, failures)).await?;
        let Some(LastSeen { write }) = last else { return Ok(()) };
        after = write;
    }
}

/// Removes the events that are too old, and that no subscription waits for.
pub async fn trim_feeds(conn: &mut Conn, older_than: Timestamp) -> Result<()> {
    let first = events::table.filter(events::repository.eq(feeds::repository)).order(events::sequence);
    let old = feeds::table.filter(first.select(events::stamped_at).single_value().lt(older_than));
    for repository in conn.all(old.select(feeds::repository)).await? {
        while conn.transaction(async |conn| trim_feed(conn, &repository, older_than).await).await? {}
    }
    Ok(())
}

/// Removes some of a feed's first events, and returns whether there were any.
async fn trim_feed(conn: &mut Conn, repository: &Repository, older_than: Timestamp) -> Result<bool> {
    // A replay holds this lock too, so no cursor moves back meanwhile.
    conn.execute(meta::table.find(true).select(meta::only_row).for_update()).await?;
    let extent = feed::extent(conn, repository).await?;
    let cursors = states::view.filter(states::repository.eq(repository)).select(min(states::cursor));
    let through = conn.one::<Option<Sequence>>(cursors).await?.map_or(extent.head, |cursor| cursor.min(extent.head));
    let Some(last) = remove_events(conn, repository, (extent.trimmed, through), older_than).await? else {
        return Ok(false);
    };
    record_trim(conn, repository, last, false).await.map(|()| true)
}

pub(super) async fn record_trim(conn: &mut Conn, repository: &Repository, last: Sequence, erased: bool) -> Result<()> {
    let trim = (trims::through.eq(last), trims::erased.eq(erased));
    let insert = diesel::insert_into(trims::table).values((trims::repository.eq(repository), trim));
    conn.execute(insert.on_conflict(trims::repository).do_update().set(trim)).await.map(drop)
}

/// Removes up to 5000 events and about 32 MiB from the start of a range, and returns the last.
async fn remove_events(
    conn: &mut Conn,
    repository: &Repository,
    (after, through): (Sequence, Sequence),
    older_than: Timestamp,
) -> Result<Option<Sequence>> {
    let last = conn.optional(sql_file!("retention_remove_events", repository, after, through, older_than)).await?;
    Ok(last.map(|SequenceRow { sequence }| sequence))
}

/// Removes what is left of erased repositories' events.
pub async fn finish_erasing(conn: &mut Conn, only: Option<&Repository>) -> Result<()> {
    let first = events::table.filter(events::repository.eq(trims::repository)).order(events::sequence);
    let mut unfinished = trims::table
        .filter(trims::through.nullable().ge(first.select(events::sequence).single_value()))
        .select((trims::repository, trims::through))
        .into_boxed();
    if let Some(only) = only {
        unfinished = unfinished.filter(trims::repository.eq(only));
    }
    for (repository, through) in conn.all(unfinished).await? {
        let mut after = Sequence::ZERO;
        while let Some(last) = remove_events(conn, &repository, (after, through), Timestamp::FAR_FUTURE).await? {
            after = last;
        }
    }
    Ok(())
}

pub async fn remove_expired(conn: &mut Conn) -> Result<()> {
    conn.execute(diesel::delete(sign_ins::table.filter(sign_ins::expires_at.lt(statement_timestamp())))).await?;
    let unclaimed = commands::expires_at.lt(ago(1.minute()).nullable());
    conn.execute(diesel::delete(commands::table.filter(unclaimed))).await.map(drop)
}
