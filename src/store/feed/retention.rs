//! Deletes old rows. Each statement deletes a bounded batch, so that deliveries continue meanwhile.

use std::time::{Duration, Instant};

use diesel::dsl::{IntervalDsl, min};
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable, Timestamptz};

use super::read;
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;
use crate::store::access::{sign_ins, submissions, tokens};
use crate::store::cluster::changes;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::delivery::{parked, resends};
use crate::store::error::Result;
use crate::store::rows::KeyRow;
use crate::store::schema::{ago, attempts, commands, events, feeds, meta, states, trims};
use crate::store::types::SubscriptionKey;

/// A tenant could pile up failed attempts and repeats (tests, replays and resends that succeeded). So each tenant
/// subscription keeps only this many of each.
const MAX_KEPT_PER_TENANT_SUBSCRIPTION: i64 = 10_000;
/// Finding repeats reads the attempts around them, which is slow. One subscription gets this much time in each run.
const TIME_FOR_REPEATS: Duration = Duration::from_secs(5);

#[derive(QueryableByName)]
struct ExcessAttempts {
    #[diesel(sql_type = BigInt)]
    key: SubscriptionKey,
    #[diesel(sql_type = Bool)]
    has_old: bool,
    /// Its failures are numbered from 1. Those up to this number are to be deleted.
    #[diesel(sql_type = Nullable<BigInt>)]
    failures: Option<i64>,
    /// Its repeats up to this time are to be deleted.
    #[diesel(sql_type = Nullable<Timestamptz>)]
    repeats: Option<Timestamp>,
}

/// Deletes the attempts that are too old or too many. An event's first success is deleted only for its age.
pub async fn trim_attempts(conn: &mut Conn, older_than: Timestamp) -> Result<()> {
    for ExcessAttempts { key, has_old, failures, repeats } in
        conn.all(sql_file!("retention/excess_attempts.sql", older_than, MAX_KEPT_PER_TENANT_SUBSCRIPTION)).await?
    {
        if has_old {
            remove_attempts(conn, key, older_than).await?;
        }
        if let Some(count) = failures {
            while conn.execute(sql_file!("retention/trim_failures.sql", key, count)).await? > 0 {}
        }
        if let Some(through) = repeats {
            let began = Instant::now();
            while began.elapsed() < TIME_FOR_REPEATS
                && conn.execute(sql_file!("retention/trim_repeats.sql", key, through)).await? > 0
            {}
        }
    }
    Ok(())
}

/// Deletes what is left of deleted subscriptions' attempts.
pub async fn erase_orphaned_attempts(conn: &mut Conn) -> Result<()> {
    for KeyRow { subscription } in conn.all(sql_file!("retention/orphans.sql")).await? {
        erase_attempts(conn, subscription).await?;
    }
    Ok(())
}

pub async fn erase_attempts(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    remove_attempts(conn, key, Timestamp::FAR_FUTURE).await
}

async fn remove_attempts(conn: &mut Conn, key: SubscriptionKey, older_than: Timestamp) -> Result<()> {
    #[derive(QueryableByName)]
    #[diesel(table_name = attempts)]
    struct LastRemoved {
        at: Timestamp,
    }
    let mut from = Timestamp::FAR_PAST;
    while let Some(LastRemoved { at }) =
        conn.optional(sql_file!("retention/trim_attempts.sql", key, from, older_than)).await?
    {
        from = at;
    }
    Ok(())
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

/// Deletes one batch of a feed's oldest events, and returns whether it deleted any.
async fn trim_feed(conn: &mut Conn, repository: &Repository, older_than: Timestamp) -> Result<bool> {
    // A replay holds this lock too, so no cursor moves back meanwhile.
    conn.execute(meta::table.find(true).select(meta::only_row).for_update()).await?;
    let extent = read::extent(conn, repository).await?;
    let cursors = states::view.filter(states::repository.eq(repository)).select(min(states::cursor));
    let through = conn.one::<Option<Sequence>>(cursors).await?.map_or(extent.head, |cursor| cursor.min(extent.head));
    let through = resends::lowest_cursor(conn, repository).await?.map_or(through, |cursor| cursor.min(through));
    let Some(last) = remove_events(conn, repository, extent.trimmed, through, older_than).await? else {
        return Ok(false);
    };
    record_trim(conn, repository, last.sequence, Some(last.stamped_at)).await?;
    Ok(true)
}

/// Records that the events up to `last` are gone. `stamped_at` is the time of that event if retention deleted it, and
/// `None` if the repository was erased.
pub(in crate::store) async fn record_trim(
    conn: &mut Conn,
    repository: &Repository,
    last: Sequence,
    stamped_at: Option<Timestamp>,
) -> Result<()> {
    let trim = (trims::through.eq(last), trims::erased.eq(stamped_at.is_none()), trims::stamped_at.eq(stamped_at));
    let insert = diesel::insert_into(trims::table).values((trims::repository.eq(repository), trim));
    conn.execute(insert.on_conflict(trims::repository).do_update().set(trim)).await.map(drop)
}

#[derive(QueryableByName)]
#[diesel(table_name = events)]
struct Removed {
    sequence: Sequence,
    stamped_at: Timestamp,
}

/// Removes up to 5000 events and about 32 MiB from the start of a range, and returns the last.
async fn remove_events(
    conn: &mut Conn,
    repository: &Repository,
    after: Sequence,
    through: Sequence,
    older_than: Timestamp,
) -> Result<Option<Removed>> {
    conn.optional(sql_file!("retention/remove_events.sql", repository, after, through, older_than)).await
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
        while let Some(last) = remove_events(conn, &repository, after, through, Timestamp::FAR_FUTURE).await? {
            after = last.sequence;
        }
    }
    Ok(())
}

pub async fn remove_expired(conn: &mut Conn) -> Result<()> {
    changes::forget_old(conn).await?;
    parked::drop_all_unneeded_data(conn).await?;
    sign_ins::remove_expired(conn).await?;
    tokens::remove_ended(conn).await?;
    submissions::remove_expired(conn).await?;
    let unclaimed = commands::expires_at.lt(ago(1.minute()).nullable());
    conn.execute(diesel::delete(commands::table.filter(unclaimed))).await.map(drop)
}
